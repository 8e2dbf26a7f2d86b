"""A throw-away double of a dataset, which can read the real one and cannot write to it."""

import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from caption_assets.engines import served_model
from caption_assets.host import cache_folder
from caption_assets.intake.sync import draft
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import Values
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.snapshot import Snapshot

_EVERY_ROW: Values = {"where": None, "skip": [], "measure": False}


@contextmanager
def scratch_snapshot(
    real: Dataset, values: Values, notify: Callable[[str], None]
) -> Iterator[Snapshot]:
    """The source as it is now, with no row left out. `real` need not exist."""
    with tempfile.TemporaryDirectory(prefix="caption-assets-") as folder:
        double = Dataset(real.store, real.name)
        double.storage = LocalStorage(folder)
        double.blobs.keep_in_memory()
        if latest := real.latest_manifest():
            counted = tuple(Snapshot(real, latest).shards)
            latest = replace(latest, listing=replace(latest.listing, shards=counted))
        yield Snapshot(double, draft(double, values | _EVERY_ROW, latest, notify))


def with_recipe(base: Snapshot, values: Values, cleanup: ExitStack) -> Snapshot:
    """The same rows under other settings, and with nothing to reuse."""
    manifest = replace(base.manifest, settings=values, dataset_id=f"try-{uuid.uuid4().hex}")
    cleanup.callback(shutil.rmtree, cache_folder(manifest.dataset_id), ignore_errors=True)
    snapshot = Snapshot(base.dataset, manifest)
    snapshot.recipe.check_columns(manifest.listing.columns)
    for stage in snapshot.recipe.chat_stages:
        if stage.settings.model is None:
            # As a run names it, so that the run asks the same and can reuse the replies.
            model = served_model(stage.settings, snapshot.settings.engine)
            named = replace(manifest, settings=values | {"model": model}, unnamed_model=model)
            return Snapshot(base.dataset, named)
    return snapshot
