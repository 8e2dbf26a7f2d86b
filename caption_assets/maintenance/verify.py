"""Reading every result file, of every recipe, against its checksum."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from caption_assets.store.datasets import Dataset
from caption_assets.store.result_files import ResultFile
from caption_assets.store.results import Results


def verify(dataset: Dataset) -> tuple[int, list[ResultFile]]:
    """How many files there were, and the damaged ones, which have now been set aside."""
    storage = dataset.storage

    def is_damaged(file: ResultFile) -> bool:
        with suppress(FileNotFoundError):  # A live run has sealed it.
            return not file.holds(storage.read(file.path))
        return False

    seen, damaged = 0, []
    for results in Results.of_all_recipes(storage):
        files = [file for listed in results.files().values() for file in listed]
        with ThreadPoolExecutor(storage.threads) as pool:
            bad = [file for file, no in zip(files, pool.map(is_damaged, files), strict=True) if no]
        for file in bad:
            results.set_aside(file)
        seen += len(files)
        damaged += bad
    return seen, damaged
