"""A dataset pinned at one manifest: the handle that runs, checks and exports work through."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.sources.base import Shard
from caption_assets.store.chunks import Chunk, decode_mask, split_shard
from caption_assets.store.datasets import Dataset
from caption_assets.store.manifest import Counted, Manifest, Place
from caption_assets.store.result_files import ResultFile
from caption_assets.store.results import Results
from caption_assets.store.storage import StoredFile

if TYPE_CHECKING:
    from caption_assets.settings.dataset import Settings
    from caption_assets.sources.formats import SourceFile
    from caption_assets.steps.plan import Recipe

_counts_read: dict[tuple[str, StoredFile], Counted] = {}
"""By dataset and file. Sensors open a snapshot at each tick, and must not read every count anew."""


class Snapshot:
    """One manifest of a dataset, with its settings, chunks and results."""

    remote_sidecars: "Sequence[SourceFile] | None" = None
    """Known only to the command that has just listed a remote folder to make this snapshot."""

    def __init__(self, dataset: Dataset, manifest: Manifest | None = None) -> None:
        """Pin `manifest`, or else the latest."""
        manifest = manifest or dataset.latest_manifest()
        if manifest is None:
            raise StoreError(f"{dataset.storage.root} has no manifest. Add the dataset again.")
        self.dataset = dataset
        self.manifest = manifest
        self.results = Results(dataset.storage, manifest.recipe_id)
        self._shards = {shard.id: shard for shard in manifest.listing.shards}
        self._places = dict(manifest.places)
        self.take_in_counts()

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def shards(self) -> list[Shard]:
        """In source order."""
        return list(self._shards.values())

    def shard(self, shard_id: str) -> Shard:
        return self._shards[shard_id]

    def place(self, shard: Shard) -> Place:
        return self._places[shard.id]

    def assets(self) -> dict[str, list[Shard]]:
        """The shards of each asset."""
        assets: dict[str, list[Shard]] = {}
        for shard in self.shards:
            assets.setdefault(self.place(shard).asset, []).append(shard)
        return assets

    def chunks(self, shards: list[Shard] | None = None) -> Iterator[Chunk]:
        """In source order. A shard whose rows are not yet counted has none."""
        salt = f"{self.manifest.first_id or self.manifest.dataset_id}/{self.manifest.recipe_id}"
        for shard in self.shards if shards is None else shards:
            place = self.place(shard)
            skipped = None
            for blob in filter(
                None, (place.skipped, place.judged.skipped if place.judged else None)
            ):
                mask = decode_mask(self.dataset.blobs.get(blob), shard.rows or 0)
                skipped = mask if skipped is None else skipped | mask
            yield from split_shard(shard, place, skipped, self.manifest.chunk_size, salt)

    @property
    def is_measured(self) -> bool:
        return bool(self.manifest.settings.get("skip") or self.manifest.settings.get("measure"))

    def skipped_for(self) -> dict[str, int]:
        """How many rows `skip` leaves out, by reason."""
        counts = (Counter(place.judged.counts) for place in self._places.values() if place.judged)
        return dict(sorted(sum(counts, Counter[str]()).items()))

    def stored(self, chunks: Iterable[Chunk] | None = None) -> list[tuple[Chunk, list[ResultFile]]]:
        """Those of `chunks` (by default, of all) that have result files, with their files."""
        wanted = list(self.chunks() if chunks is None else chunks)
        found = self.results.files_by_chunk(wanted, self.manifest.chunk_size)
        return [(chunk, files) for chunk, files in zip(wanted, found, strict=True) if files]

    @cached_property
    def settings(self) -> "Settings":
        """The manifest's, but with dataset.yaml's present say on where and how fast to run."""
        from caption_assets.settings.reading import validate

        values = dict(self.manifest.settings)
        if saved := self.dataset.saved_settings():
            for section in ("engine", "download"):
                values[section] = saved.get(section, {})
        return validate(values, self.dataset.settings_path)

    @cached_property
    def recipe(self) -> "Recipe":
        from caption_assets.steps.plan import plan_recipe

        return plan_recipe(self.settings, self.manifest.unnamed_model)

    def earlier_recipe_hint(self, history_command: str | None = None) -> list[str]:
        """For a dataset that looks empty only because its recipe has just changed."""
        recipes = self.dataset.storage.folders("results")
        if not recipes or self.manifest.recipe_id in recipes:
            return []
        command = history_command or self.dataset.store.command("history", self.name)
        return [
            "The recipe has changed, and earlier captions are kept. "
            f"To list earlier recipes, and restore one at no cost: {command}"
        ]

    def uncounted(self) -> list[Shard]:
        return [shard for shard in self.shards if shard.rows is None]

    def take_in_counts(self) -> None:
        """Learn the row counts that runs have found since the manifest was committed."""
        paths = {self._count_name(shard) for shard in self.uncounted()}
        if paths:
            for entry in self.dataset.storage.files("manifests/counts", paths.__contains__):
                if (key := (self.dataset.storage.root, entry)) not in _counts_read:
                    data = self.dataset.storage.read(f"manifests/counts/{entry.name}")
                    _counts_read[key] = msgspec.json.decode(data, type=Counted)
                self._learn(_counts_read[key])

    def save_count(self, counted: Counted) -> None:
        path = f"manifests/counts/{self._count_name(counted.shard)}"
        self.dataset.storage.write(path, msgspec.json.encode(counted))
        self._learn(counted)

    def _learn(self, counted: Counted) -> None:
        key = counted.shard.id
        self._places[key] = msgspec.structs.replace(self._places[key], skipped=counted.skipped)
        self._shards[key] = counted.shard

    def _count_name(self, shard: Shard) -> str:
        return f"{shard.id}-{digest(self.manifest.settings.get('where'), length=8)}.json"
