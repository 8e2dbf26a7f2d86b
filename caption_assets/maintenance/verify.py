"""Reading every result file, of every recipe, against its checksum."""

from itertools import compress

from caption_assets.store.datasets import Dataset
from caption_assets.store.result_files import ResultFile
from caption_assets.store.results import Results


def verify(dataset: Dataset) -> tuple[int, list[ResultFile]]:
    """How many files there were, and the damaged ones, which have now been set aside."""
    storage = dataset.storage

    def is_damaged(file: ResultFile) -> bool:
        data = storage.read_if_present(file.path)  # A live run may have sealed it.
        return data is not None and not file.holds(data)

    seen, damaged = 0, []
    for results in Results.of_all_recipes(storage):
        files = [file for listed in results.files().values() for file in listed]
        seen += len(files)
        for file in compress(files, storage.map(is_damaged, files)):
            results.set_aside(file)
            damaged.append(file)
    return seen, damaged
