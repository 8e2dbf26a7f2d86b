"""The store's folder of datasets, and each dataset's settings and manifests."""

import difflib
import os
import re
import shutil
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec

from caption_assets.errors import UsageError
from caption_assets.host import cache_folder, shell_line
from caption_assets.store import history, series
from caption_assets.store.blobs import StoredBlobs
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.manifest import Manifest, decode_manifest
from caption_assets.store.object_storage import ObjectStorage
from caption_assets.store.relocation import relocated, with_moved_paths
from caption_assets.store.sidecars import WrittenSidecars
from caption_assets.store.storage import Storage

STORE_VARIABLE = "CAPTION_ASSETS_STORE"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_MANIFESTS = "manifests"


class Dataset:
    """One folder of the store. It exists once it has a manifest."""

    def __init__(self, store: "Store", name: str) -> None:
        self.store = store
        self.name = name
        self.storage: Storage = store.storage.child(name)
        self.blobs = StoredBlobs(
            self.storage.child("manifests/blobs"), lambda: store.command("add", name, "--rescan")
        )
        self.sidecars = WrittenSidecars(self.storage)

    def command(self, verb: str, *words: str) -> str:
        """A command line on this dataset, for a message."""
        return self.store.command(verb, self.name, *words)

    @property
    def settings_path(self) -> str:
        return f"{self.storage.root}/dataset.yaml"

    @property
    def departure_note(self) -> str:
        """The file, in the store, that exists while the dataset is being removed or renamed."""
        return f".leaving/{self.name}.json"

    def saved_settings(self) -> dict[str, Any] | None:
        """dataset.yaml's values. Paths that moved with the dataset are given as they are today."""
        saved = self._written_settings()
        if saved and "://" not in self.storage.root and (stored := self._latest_stored()):
            return with_moved_paths(saved, stored, self._relocated(stored))
        return saved

    def _written_settings(self) -> dict[str, Any] | None:
        from caption_assets.settings.reading import read_yaml

        data = self._settings_file()
        return None if data is None else read_yaml(data, self.settings_path)

    def save_settings(self, values: dict[str, Any]) -> None:
        from caption_assets.settings.writing import settings_files

        history.keep_replaced_endpoints(self.storage, self._written_settings() or {}, values)
        for name, data in settings_files(self._settings_file(), values).items():
            self.storage.write(name, data)

    def _settings_file(self) -> bytes | None:
        from caption_assets.settings.yaml_nodes import MAX_BYTES

        try:
            return self.storage.read_start("dataset.yaml", MAX_BYTES + 1)
        except FileNotFoundError:
            return None

    def manifest_numbers(self) -> list[int]:
        return series.numbers(self.storage, _MANIFESTS)

    def manifest_paths(self) -> list[str]:
        """Oldest first."""
        return [series.path(_MANIFESTS, number) for number in self.manifest_numbers()]

    def oldest_file_time(self) -> float:
        """Among its manifests and its recipes, which outlast a prune."""
        files = [*self.storage.files(_MANIFESTS), *self.storage.files(history.RECIPES)]
        return min((file.modified for file in files), default=0)

    def manifest(self, number: int) -> Manifest:
        """With the paths that are true today, if the dataset has been moved or copied."""
        return self._relocated(self.stored_manifest(number))

    def stored_manifest(self, number: int) -> Manifest:
        path = series.path(_MANIFESTS, number)
        return decode_manifest(self.storage.read(path), f"{self.storage.root}/{path}")

    def latest_manifest(self) -> Manifest | None:
        stored = self._latest_stored()
        return self._relocated(stored) if stored else None

    def _latest_stored(self) -> Manifest | None:
        numbers = self.manifest_numbers()
        return self.stored_manifest(numbers[-1]) if numbers else None

    def _relocated(self, stored: Manifest) -> Manifest:
        return relocated(stored, self.storage.root, self.blobs)

    def commit(self, build: Callable[[Manifest | None], Manifest]) -> Manifest:
        """Put `build(latest)` in force, unless it is the same. A loser of a race builds again."""
        while True:
            stored = self._latest_stored()
            if stored is None:
                self._refuse_if_half_removed()
            latest = self._relocated(stored) if stored else None
            draft = build(latest)
            if stored and msgspec.structs.replace(draft, number=stored.number) == stored:
                return stored
            draft = msgspec.structs.replace(
                draft,
                number=stored.number + 1 if stored else 1,
                written_in=draft.written_in or self.storage.root,
            )
            if stored and latest and stored.written_in != latest.written_in:
                self._settle_here(stored, latest, draft)
            path = series.path(_MANIFESTS, draft.number)
            if self.storage.create(path, msgspec.json.encode(draft)):
                if not stored or stored.settings != draft.settings:
                    history.save_recipe(self.storage, history.SavedRecipe.of(draft))
                return draft

    def _refuse_if_half_removed(self) -> None:
        """A new dataset would inherit whatever results and edits the old one left behind."""
        if self.store.storage.read_if_present(self.departure_note) is None:
            return
        raise UsageError(
            f"An earlier dataset '{self.name}' was only partly removed. Clear away the rest, and "
            f"then give this command again: {self.command('rm')}"
        )

    def _settle_here(self, stored: Manifest, moved: Manifest, draft: Manifest) -> None:
        """Prepare for the first commit in this folder, after which the old one is forgotten."""
        saved = self._written_settings()
        follows = draft.settings["source"] == moved.settings["source"]
        if saved and follows and (values := with_moved_paths(saved, stored, moved)) != saved:
            self.save_settings(values)
        self._save_recipes_of_manifests()
        before = stored.written_in or ""
        if "://" not in before and not os.path.exists(before):
            shutil.rmtree(cache_folder(stored.dataset_id), ignore_errors=True)

    def _save_recipes_of_manifests(self) -> None:
        for recipe in history.all_recipes(self):
            history.save_recipe(self.storage, recipe)

    def forget_manifests_before(self, number: int) -> None:
        self._save_recipes_of_manifests()
        earlier = (n for n in self.manifest_numbers() if n < number)
        self.storage.delete(series.path(_MANIFESTS, n) for n in earlier)


class Store:
    """A folder or a bucket's prefix that holds datasets."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self.storage = open_storage(location or os.environ.get(STORE_VARIABLE) or "captions")
        self.location = self.storage.root

    @property
    def flag(self) -> str | None:
        """The --store that a command needs to reach this store from here, if it needs one."""
        default = os.environ.get(STORE_VARIABLE) or "captions"
        is_default = self.location in (default.rstrip("/"), os.path.abspath(default))
        return None if is_default else self.location

    def command(self, *words: str) -> str:
        """A command line for a message."""
        flag = ["--store", self.location] if self.flag else []
        return shell_line(["caption-assets", *words, *flag])

    def names(self) -> list[str]:
        return sorted(name for name in self.storage.folders("") if self.has(name))

    def has(self, name: str) -> bool:
        return bool(NAME.fullmatch(name) and Dataset(self, name).manifest_numbers())

    def close_to(self, text: str) -> str | None:
        """The dataset whose name this may be a misspelling of."""
        close = difflib.get_close_matches(text, self.names(), 1) if NAME.fullmatch(text) else []
        return close[0] if close else None

    def dataset(self, name: str) -> Dataset:
        """An existing dataset."""
        if self.has(name):
            return Dataset(self, name)
        if close := self.close_to(name):
            hint = f"Did you mean '{close}'?"
        elif names := self.names():
            hint = f"It has: {', '.join(names)}."
        else:
            hint = "Start one with `caption-assets run SOURCE`, or name a store with --store."
        raise UsageError(f"The store {self.location} has no dataset '{name}'. {hint}")


def check_name(name: object) -> None:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise UsageError(
            f"{name!r} cannot be a dataset's name. Use up to 100 of A-Z, a-z, 0-9, _, - and ., "
            "starting with a letter or digit."
        )


def open_storage(location: str | os.PathLike[str]) -> Storage:
    text = os.fspath(location).removeprefix("file://")
    if "://" not in text:
        return LocalStorage(os.path.abspath(os.path.expanduser(text)))
    if urlsplit(text).password or urlsplit(text).query:
        raise UsageError(
            "The store's URL holds credentials, which would reach logs. Remove them, and put "
            "them in the environment (for S3: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)."
        )
    return ObjectStorage(text.rstrip("/"))
