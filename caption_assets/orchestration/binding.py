"""What ties one dataset's definitions to its resources, its declaration and its asset keys."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dagster as dg

from caption_assets.errors import UsageError
from caption_assets.orchestration.names import escaped
from caption_assets.orchestration.resources import CaptionEngine, CaptionStore
from caption_assets.pipeline.options import Event
from caption_assets.sources.formats import SourceFile
from caption_assets.store.datasets import Dataset, Store
from caption_assets.store.snapshot import Snapshot

if TYPE_CHECKING:
    from caption_assets.settings.dataset import Settings


@dataclass(frozen=True)
class Declaration:
    """A dataset's settings and upstream assets, as a user's project states them."""

    values: dict[str, Any]
    origin: str
    """Where they are stated, for messages."""
    deps: Sequence[dg.AssetKey] = ()


@dataclass(frozen=True)
class Terminal:
    """The command line, for a job that runs in its process."""

    show: Callable[[Event], None]
    drain: threading.Event
    """Set to finish the requests in flight, and stop."""
    has_listed: bool = False
    """The command has just applied the settings and read every file of the source."""
    remote_sidecars: Sequence[SourceFile] | None = None
    """Those that it then found."""


@dataclass(frozen=True)
class ResourceKeys:
    """The keys of one store and one engine. A code location may hold several such pairs."""

    suffix: str = ""

    @property
    def store(self) -> str:
        return f"caption_store{self.suffix}"

    @property
    def engine(self) -> str:
        return f"caption_engine{self.suffix}"

    @property
    def both(self) -> set[str]:
        return {self.store, self.engine}

    def bound_to(
        self, store: Store | CaptionStore, engine: CaptionEngine | None = None
    ) -> Mapping[str, Any]:
        if isinstance(store, Store):
            store = CaptionStore(location=store.location)
        engine = engine or CaptionEngine()
        if not isinstance(engine, CaptionEngine):
            raise UsageError(
                "Give `engine` as a CaptionEngine, as in CaptionEngine(endpoints=[URL])."
            )
        engine.refuse_plain_key()
        return {self.store: store, self.engine: engine}


@dataclass(frozen=True)
class Binding:
    """All that a dataset's assets, jobs and sensors are built from."""

    dataset: Dataset
    keys: ResourceKeys = field(default_factory=ResourceKeys)
    declaration: Declaration | None = None
    terminal: Terminal | None = None

    def settings(self, snapshot: Snapshot | None = None) -> "Settings":
        """The declaration's, which may be ahead of the store, or else the snapshot's."""
        from caption_assets.settings.reading import validate

        if self.declaration:
            return validate(self.declaration.values, self.declaration.origin)
        return (snapshot or Snapshot(self.dataset)).settings


def shard_key(name: str, asset: str) -> dg.AssetKey:
    return dg.AssetKey([name, asset])


def source_key(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "dataset", "source"])


def captions_key(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "dataset", "captions"])


def export_key(name: str, export: str) -> dg.AssetKey:
    return dg.AssetKey([name, "exports", escaped(export)])
