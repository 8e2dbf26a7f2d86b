"""The checks of `doctor`. None writes a file, starts a server or sends a picture."""

from collections.abc import Iterator, Sequence

from caption_assets.cli.checkup import engines, folders, hub
from caption_assets.cli.checkup.findings import Finding


def check_all(
    store: str | None, name: str | None, urls: Sequence[str]
) -> Iterator[tuple[str, Finding]]:
    """What is absent is a problem only if one of the datasets needs it."""
    given = engines.given_endpoints(urls)
    of_store, datasets = folders.check_store(store, name)
    yield from (("store", finding) for finding in of_store)
    yield "Dagster home", folders.check_home()
    gpu = engines.check_gpu()
    yield "GPU", gpu
    if gpu.level != "problem":
        yield "vllm engine", engines.check_vllm(datasets)
        yield "cpu engine", engines.check_cpu(datasets)
    yield "video", engines.check_video(datasets)
    yield from (("endpoint", finding) for finding in engines.check_endpoints(datasets, given))
    yield "Hub", hub.check_login(datasets)
