"""What `try` has paid for. It lies in `.tries/<name>/`, laid out like a dataset's results."""

from collections.abc import Sequence

from msgspec.structs import replace

from caption_assets.media.image import PREPARATION
from caption_assets.store.datasets import Store
from caption_assets.store.history import SavedRecipe, save_recipe
from caption_assets.store.records import Record
from caption_assets.store.results import Results
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.storage import Storage

FOLDER = ".tries"
_SHARD = "sample"


def keep(tried: Snapshot, records: Sequence[Record]) -> None:
    """Keep the outputs, and none of the rows' keys and columns."""
    paid = [record for record in records if any(output.text for output in record.outputs)]
    if not paid:
        return
    storage = tried.dataset.store.storage.child(f"{FOLDER}/{tried.name}/{PREPARATION}")
    recipe = replace(SavedRecipe.of(tried.manifest), id=tried.recipe.id, engine={})
    save_recipe(storage, recipe)
    bare = {"shard": _SHARD, "key": "", "raw_key": None, "metadata": "{}", "detail": None}
    Results(storage, recipe.id).commit([replace(r, row=n, **bare) for n, r in enumerate(paid)])


def folders(store: Store) -> dict[str, Storage]:
    """By the name that was tried. Only those whose pictures were prepared as they are today."""
    names = sorted(store.storage.folders(FOLDER))
    return {name: store.storage.child(f"{FOLDER}/{name}/{PREPARATION}") for name in names}


def forget(store: Store, name: str) -> None:
    if name in store.storage.folders(FOLDER):
        store.storage.delete_folder(f"{FOLDER}/{name}")
