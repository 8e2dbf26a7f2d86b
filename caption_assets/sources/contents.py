"""Tells by content whether a local file is still the one that was listed.

A size and a modification time can deceive both ways. Renumbered files may share them, and a copy
has a new time. A file's stamp (its inode and ctime) changes with either, and with much else, so
a file is looked into whenever its stamp is new, and only then.
"""

import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

import xxhash
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import RowError, SourceError
from caption_assets.media.video import clip_hash
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import named_files
from caption_assets.sources.base import Blobs, Listing, Shard
from caption_assets.sources.clips.files import in_tree, sha256_of
from caption_assets.sources.discovery import Found
from caption_assets.sources.folders import batches
from caption_assets.sources.formats import Context, SourceFile
from caption_assets.sources.settling import Settling
from caption_assets.sources.shards import file_of

WHOLE_HASH_BYTES = 8 << 30
"""A listing with more than this in new tars and tables hashes a sample of each."""
_BLOCK_BYTES = 1 << 20
_SAMPLE_BLOCKS, _SAMPLE_BLOCK_BYTES = 16, 1 << 16
_THREADS = min(8, os.cpu_count() or 1)


class Evidence(Protocol):
    """What the store knows about the contents of the files that were listed before."""

    confirmed: set[int]
    """What `checked` will be, once the listing that is under way is in force."""
    remote_sidecars: list[SourceFile] | None
    """A listing of a remote folder leaves these here, since it is costly to look at again."""
    hashes_new_files: bool
    """False for a listing that will not be saved."""

    @property
    def checked(self) -> Collection[int]:
        """A mark for each file that was the listed one, at the stamp that it had then."""

    def references(self, key: str, read: Callable[[], bytes]) -> bytes:
        """What `read` gave for this key in the last listing, or else what it gives."""

    def picture_hashes(self, shard: Shard) -> dict[int, set[tuple[str, ...]]]:
        """By row, the SHA-256s of the pictures that each of the row's results was made from."""

    def contradicts(self, source: SourceSettings, root: str, shard: Shard) -> bool:
        """Whether a tar's or table's results are of other rows than the file has."""

    def has_results(self, shard: Shard) -> bool: ...

    @property
    def is_being_captioned(self) -> bool: ...


class ContentCheck:
    """Checks one listing of a local source, before and after it is brought up to date."""

    def __init__(
        self,
        found: Found,
        settings: SourceSettings,
        blobs: Blobs,
        settling: Settling,
        evidence: Evidence,
    ) -> None:
        self._tree, self._settings, self._blobs = found.tree, settings, blobs
        self._settling, self._evidence = settling, evidence
        self._files = {file.path: file for file in found.files if not settling.is_fresh(file)}
        self._outdated: set[str] = set()
        """Ids of tars and tables whose files have other contents."""
        self._undecided: set[int] = set()
        self._named_marks: set[int] = set()

    def corrected(self, listing: Listing) -> Listing:
        """`listing` less what has other contents, and with the new times of what has not."""
        loose = [self._corrected_batch(s) for s in listing.shards if s.kind == batches.KIND]
        with ThreadPoolExecutor(_THREADS) as pool:
            files = pool.map(self._corrected_file, _file_shards(listing))
            return replace(listing, shards=(*loose, *filter(None, files)))

    def with_hashes(self, listing: Listing, earlier: Listing) -> Listing:
        """Gives new tars and tables their hashes, and ids that no other content has had."""
        kept = {shard.id for shard in earlier.shards}
        new = [
            shard
            for shard in _file_shards(listing)
            if "content" not in shard.details and self._present(file_of(shard))
        ]
        whole = sum(file_of(shard).size for shard in new) <= WHOLE_HASH_BYTES

        def hashed(shard: Shard) -> Shard:
            file = self._files[shard.path]
            is_taken = shard.id in self._outdated or (
                shard.id not in kept and self._is_contradicted(shard)
            )
            if is_taken:
                shard = replace(shard, id=digest(shard.id, file.stamp))
            if self._evidence.hashes_new_files:
                with suppress(SourceError):  # Reading its rows will report the fault.
                    content = self._hash(file, whole)
                    return replace(shard, details=shard.details | {"content": content})
            return shard

        with ThreadPoolExecutor(_THREADS) as pool:
            done = {old.id: shard for old, shard in zip(new, pool.map(hashed, new), strict=True)}
        return replace(listing, shards=tuple(done.get(s.id, s) for s in listing.shards))

    def with_named_files_checked(self, listing: Listing) -> Listing:
        """A table gets a new id if a picture file that it names has other contents."""
        shards = (
            self._checked_table(shard) if named_files.names_files(shard) else shard
            for shard in listing.shards
        )
        return replace(listing, shards=tuple(shards))

    def _checked_table(self, shard: Shard) -> Shard:
        if not (file := self._present(file_of(shard))):
            return shard
        context = Context(self._tree, self._settings, self._blobs)
        # A listing that will not be saved has no use for the stamps of a table with no results.
        if not (self._evidence.hashes_new_files or self._evidence.has_results(shard)):
            return shard
        try:
            references = self._evidence.references(
                digest(file.path, file.stamp, shard.index, shard.details),
                lambda: named_files.read_references(context, shard),
            )
            root, picture_root = self._tree.root, self._settings.picture_root
            stamps = named_files.stamps_by_row(references, root, file, picture_root)
            marks = {row: _row_mark(shard, row, stamp) for row, stamp in stamps.items()}
            doubted = [row for row, mark in marks.items() if mark not in self._evidence.checked]
            recorded = self._evidence.picture_hashes(shard) if doubted else {}
            rows = [row for row in doubted if any(recorded.get(row, ()))]
            for row, hashes in named_files.hashes_by_row(context, shard, rows):
                if recorded[row] - {(), hashes}:
                    shard = replace(shard, id=digest(shard.id, row, stamps[row]))
                    marks = {row: _row_mark(shard, row, stamp) for row, stamp in stamps.items()}
                    break
        except SourceError:
            return shard  # Reading its rows will report the fault.
        self._named_marks.update(marks.values())
        return shard

    def confirm(self, listing: Listing) -> None:
        """Note that the files of this listing, as they are stamped today, are the listed ones."""
        marks = {
            _mark(shard, file)
            for shard in listing.shards
            for listed in _live_files(shard, self._blobs)
            if (file := self._present(listed))
        }
        self._evidence.confirmed = (marks - self._undecided) | self._named_marks

    def _present(self, listed: SourceFile | batches.ListedFile) -> SourceFile | None:
        file = self._files.get(listed.path)
        return file if file and file.version == listed.version else None

    def _is_contradicted(self, shard: Shard) -> bool:
        return self._evidence.contradicts(self._settings, self._tree.root, shard)

    def _is_checked(self, shard: Shard, listed: SourceFile | batches.ListedFile) -> bool:
        file = self._present(listed)
        return file is not None and _mark(shard, file) in self._evidence.checked

    def _corrected_file(self, shard: Shard) -> Shard | None:
        listed, file = file_of(shard), self._files.get(shard.path)
        if file is None or file.size != listed.size or self._is_checked(shard, listed):
            return shard
        content = shard.details.get("content", "")
        is_whole = content.startswith("whole:")
        if file.version != listed.version and not is_whole:
            return shard  # The listing will take it for a new file.
        try:
            if content:
                same = self._hash(file, is_whole) == content
            else:
                same = not self._is_contradicted(shard)
        except SourceError:
            self._undecided.add(_mark(shard, file))
            return shard
        if same:
            facts = [file.size, file.version, shard.details["file"][2]]
            return replace(shard, details=shard.details | {"file": facts})
        self._outdated.add(shard.id)
        if file.version != listed.version:
            return shard  # It stays as it was if its new version cannot be read.
        return None

    def _corrected_batch(self, shard: Shard) -> Shard:
        entries, removed = batches.load(shard, self._blobs), set(shard.removed)
        doubted = {
            row: files
            for row, entry in enumerate(entries)
            if row not in removed
            and not all(self._is_checked(shard, picture) for picture in entry.pictures)
            and (files := self._same_sized(entry))
        }
        if not doubted:
            return shard
        # A live run may be about to store a result for what a file held a moment ago.
        busy = self._evidence.is_being_captioned
        recorded = self._evidence.picture_hashes(shard)
        rows = [row for row in doubted if any(recorded.get(row, ()))]
        if len(rows) >= 1000:
            self._settling.notify(f"Checking {len(rows):,} pictures of {shard.path} by content.")
        with ThreadPoolExecutor(_THREADS) as pool:
            # The spans of one video share its file, which is hashed once.
            distinct = list(dict.fromkeys(tuple(doubted[row]) for row in rows))
            of_files = dict(zip(distinct, pool.map(self._sha256s, distinct), strict=True))
        hashes = {
            row: tuple(clip_hash(one, entries[row].part) for one in of_files[tuple(doubted[row])])
            for row in rows
        }
        retimed = False
        for row, files in doubted.items():
            if hashes.get(row):
                if recorded[row] - {(), hashes[row]}:
                    removed.add(row)
                    continue
            elif row in recorded or busy:
                # Nothing tells the contents, so the row goes by its files' times.
                if busy or row in hashes:
                    self._undecided.update(_mark(shard, file) for file in files)
                continue
            if (pictures := tuple(map(batches.ListedFile.of, files))) != entries[row].pictures:
                entries[row], retimed = replace(entries[row], pictures=pictures), True
        index = batches.save(entries, self._blobs) if retimed else shard.index
        return replace(shard, removed=tuple(sorted(removed)), index=index)

    def _same_sized(self, entry: batches.ListedRow) -> list[SourceFile]:
        """The row's files, unless one of them is gone or has another size."""
        files = [
            file
            for picture in entry.pictures
            if (file := self._files.get(picture.path)) and file.size == picture.size
        ]
        return files if len(files) == len(entry.pictures) else []

    def _sha256s(self, files: tuple[SourceFile, ...]) -> tuple[str, ...]:
        """Empty if one of them cannot be read."""
        try:
            return tuple(sha256_of(in_tree(self._tree, file)) for file in files)
        except (RowError, SourceError):
            return ()

    def _hash(self, file: SourceFile, whole: bool) -> str:
        whole = whole or file.size <= _SAMPLE_BLOCKS * _SAMPLE_BLOCK_BYTES
        content = xxhash.xxh3_128()
        with self._tree.open(file) as stream:
            if whole:
                while block := stream.read(_BLOCK_BYTES):
                    content.update(block)
            else:
                for number in range(_SAMPLE_BLOCKS):
                    stream.seek((file.size - _SAMPLE_BLOCK_BYTES) * number // (_SAMPLE_BLOCKS - 1))
                    content.update(stream.read(_SAMPLE_BLOCK_BYTES))
        return f"{'whole' if whole else 'sample'}:{content.hexdigest()}"


def _file_shards(listing: Listing) -> list[Shard]:
    return [shard for shard in listing.shards if shard.kind != batches.KIND]


def _live_files(shard: Shard, blobs: Blobs) -> Iterator[SourceFile | batches.ListedFile]:
    if shard.kind == batches.KIND:
        yield from batches.live_pictures(shard, blobs)
    else:
        yield file_of(shard)


def _row_mark(shard: Shard, row: int, stamps: str) -> int:
    return xxhash.xxh3_64_intdigest(f"{shard.id}/{row}/{stamps}".encode())


def _mark(shard: Shard, file: SourceFile) -> int:
    return xxhash.xxh3_64_intdigest(f"{shard.id}/{file.version}/{file.stamp}/{file.path}".encode())
