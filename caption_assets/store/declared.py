"""The file that marks a dataset as declared in a Dagster project.

Its first line says where. A second line names the model, if the declaration in force names one.
"""

from caption_assets.store.datasets import Dataset

MARKER = "declared.txt"


def declared_in(dataset: Dataset) -> str | None:
    lines = _lines(dataset)
    return None if lines is None else next(iter(lines), "a Dagster project")


def declared_model(dataset: Dataset) -> str | None:
    return next(iter((_lines(dataset) or [])[1:]), None)


def mark_as_declared(dataset: Dataset, origin: str, model: str | None) -> None:
    if _lines(dataset) != (lines := [origin, model] if model else [origin]):
        dataset.storage.write(MARKER, "".join(f"{line}\n" for line in lines).encode())


def _lines(dataset: Dataset) -> list[str] | None:
    data = dataset.storage.read_if_present(MARKER)
    return None if data is None else data.decode(errors="replace").strip().splitlines()
