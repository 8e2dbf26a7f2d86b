"""The `shards` export to S3, or to any other object store that fsspec can open.

The target keeps the ledger of what its files hold, so any host can resume.
"""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import msgspec

from caption_assets.errors import CaptionAssetsError, UsageError
from caption_assets.exports.draft import KEPT
from caption_assets.exports.guard import saved_exports
from caption_assets.exports.ledger import FOLDER, REMOTE_LEDGER
from caption_assets.exports.rows import ExportRows
from caption_assets.exports.shards.copies import ShardCopy, shard_copies, shard_names
from caption_assets.sources.locations import is_web
from caption_assets.sources.trees import open_tree

_MOST_LEDGER_BYTES = 1 << 30


class _BucketObject(msgspec.Struct):
    """What the ledger knows of one object."""

    dataset: str
    hashes: list[str]
    """Its SHA-256. While it is being replaced, the old one is here too."""
    tag: str = ""
    """The store's own version of the object, which saves downloading it to check its hash."""
    version: str = ""
    """The `ShardCopy.version` that it was written from."""


def upload(rows: ExportRows, target: str) -> None:
    if rows.settings.format != "shards" or is_web(target):
        raise UsageError(
            "Exports go to a local path or to hf://datasets/ORG/NAME, and --format shards also "
            "goes to a bucket. Write to a folder, and copy that."
        )
    names, target = shard_names(rows), target.rstrip("/")
    _check_target(rows, target, names)
    copies, bucket = shard_copies(rows), _BucketTarget(rows, target)
    with tempfile.TemporaryDirectory(prefix="caption-assets-") as scratch:
        for copy in copies:
            bucket.update(copy, Path(scratch, "shard"))
    bucket.remove_all_but(set(names))


class _BucketTarget:
    """The objects under one prefix, and the ledger that tells ours from a person's."""

    def __init__(self, rows: ExportRows, url: str) -> None:
        self._rows, self._url, self._tree = rows, url, open_tree(url)
        self._fs, self._base = fsspec.url_to_fs(url, use_listings_cache=False)
        self._ledger: dict[str, _BucketObject] = {}
        self._is_saved = True
        with suppress(msgspec.DecodeError):
            data = self._tree.fetch(REMOTE_LEDGER, _MOST_LEDGER_BYTES) or b""
            self._ledger = msgspec.json.decode(data, type=dict[str, _BucketObject])

    def update(self, copy: ShardCopy, file: Path) -> None:
        rows, name = self._rows, copy.name
        known = self._ours(name)
        if known and known.version == copy.version:
            return
        if not (known or rows.settings.overwrite) and self._tree.stat(name):
            rows.notes.add(KEPT, name)
            rows.delivered -= copy.rows
            return
        version = copy.version if copy.write(file) else ""
        with file.open("rb") as written:
            hash = hashlib.file_digest(written, "sha256").hexdigest()
        # After a crash from here on, the old object and the new are both known as ours.
        self._ledger[name] = _BucketObject(
            rows.snapshot.name, [hash, *(known.hashes if known else ())]
        )
        self._save_ledger()
        with self._writing(name) as path:
            self._fs.put_file(str(file), path)
        stored = self._tree.stat(name)
        tag = stored.version if stored else ""
        self._ledger[name] = _BucketObject(rows.snapshot.name, [hash], tag, version)
        self._is_saved = False

    def remove_all_but(self, names: set[str]) -> None:
        for name in self._ledger.keys() - names:
            if self._ours(name):
                with self._writing(name) as path:
                    self._fs.rm_file(path)
                del self._ledger[name]
                self._is_saved = False
        if not self._is_saved:
            self._save_ledger()

    def _ours(self, name: str) -> _BucketObject | None:
        """The ledger's entry, if this dataset wrote the object and it has not changed since."""
        known = self._ledger.get(name)
        if not known or known.dataset != self._rows.snapshot.name:
            return None
        if not (present := self._tree.stat(name)):
            return None
        if present.version != known.tag:
            hash = hashlib.sha256()
            with self._tree.open(present) as stream:
                while block := stream.read(32 << 20):
                    hash.update(block)
            if hash.hexdigest() not in known.hashes:
                return None
            known.tag, self._is_saved = present.version, False
        return known

    def _save_ledger(self) -> None:
        with self._writing(REMOTE_LEDGER) as path:
            self._fs.pipe_file(path, msgspec.json.encode(self._ledger, order="sorted"))
        self._is_saved = True

    @contextmanager
    def _writing(self, name: str) -> Iterator[str]:
        try:
            yield f"{self._base.rstrip('/')}/{name}"
        except Exception as error:  # Each backend raises its own client's errors.
            raise CaptionAssetsError(
                f"Cannot write {self._url}/{name}: {str(error) or type(error).__name__}. Check the "
                "bucket, the network and the credentials in the environment, then export again."
            ) from error


def _check_target(rows: ExportRows, target: str, names: list[str]) -> None:
    """Refuses a target that would change the store or the source, even with --overwrite."""
    snapshot = rows.snapshot
    store, root = snapshot.dataset.store, _place(snapshot.manifest.listing.root)
    files = {_place(f"{target}/{name}") for name in names}
    sources = {f"{root}{name}/" for name in names}
    stored = tuple(_place(f"{store.location}/{name}") for name in (*store.names(), FOLDER))
    if files & sources or any(file.startswith(stored) for file in files):
        owner = "the source" if files & sources else "the store"
        raise UsageError(
            f"{target} belongs to {owner}, which an export never changes. Choose another --to."
        )
    is_one_file = _place(snapshot.settings.source.location) in sources
    # A run leaves out the exports that dataset.yaml names.
    is_left_out = any(_place(one.to) == _place(target) for one in saved_exports(snapshot))
    if any(file.startswith(root) for file in files) and not (is_one_file or is_left_out):
        raise UsageError(
            f"{target} lies inside the source, and the next run would read its shards as data. "
            f"Choose a --to outside {snapshot.manifest.listing.root}."
        )


def _place(url: str) -> str:
    """Less its scheme, since `s3` and `s3a` are one store. It ends with a slash."""
    return url.rpartition("://")[2].rstrip("/") + "/"
