"""`rename`: give a dataset another name."""

from typing import Annotated

from typer import Argument

from caption_assets.cli.app import command
from caption_assets.cli.flags import StoreFlag, dataset_names
from caption_assets.cli.output import say


@command("rename", "Maintain", "photos holiday")
def rename(
    old: Annotated[str, Argument(metavar="OLD", help="The dataset.", autocompletion=dataset_names)],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
    store: StoreFlag = None,
) -> None:
    """Give a dataset another name. It keeps its captions, edits and exports, at no cost."""
    from caption_assets.maintenance import removal, renaming
    from caption_assets.orchestration.forgetting import forget_in_dagster, has_home, refuse_if_busy
    from caption_assets.orchestration.local import publish
    from caption_assets.store.datasets import Store
    from caption_assets.store.snapshot import Snapshot

    dataset = removal.present_or_leaving(Store(store), old.rstrip("/"))
    renaming.check_rename(dataset, new)
    refuse_if_busy(dataset)
    forget_in_dagster(dataset, renaming.rename(dataset, new).assets)
    if has_home():
        publish(Snapshot(dataset.store.dataset(new)))
    removal.end_departure(dataset)
    say(f"Renamed {dataset.name} to {new}. In Dagster, its assets' keys start with {new}/.")
