"""Writes an export's files aside, and puts them in place only once all of them are complete."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath

from filelock import FileLock

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError, StoreError, UsageError
from caption_assets.exports.earlier_copies import EarlierCopies
from caption_assets.exports.guard import Guard
from caption_assets.exports.ledger import (
    FileLedger,
    Written,
    bytes_hash,
    file_hash,
    migrate_sidecar_entries,
)
from caption_assets.exports.naming import nearest_folder
from caption_assets.exports.pairing import files_under
from caption_assets.exports.rows import ExportRows
from caption_assets.host import cache_folder, replace_file
from caption_assets.sources import names

KEPT = "Kept, since a person wrote or changed it; --overwrite replaces it"
_WORTH_A_SYNC = 1 << 20


class StagedFiles:
    """The files that an export will write and remove. Names are relative to `folder`, with `/`."""

    def __init__(
        self, rows: ExportRows, target: Path, folder: Path, scratch: Path, ledger: FileLedger
    ) -> None:
        self.folder = folder
        self.scratch = scratch
        """For a format's own temporary files. It is on the target's disk."""
        self.ledger = ledger
        self.before_publishing: Callable[[], None] = lambda: None
        self.after_publishing: Callable[[], None] = lambda: None
        """With these two, the format for sidecars keeps their ledger, which is not `ledger`."""
        self.removes_sidecars = False
        self.rows_kept_back = 0
        """How many rows did not reach the target, as a person's file was in their way."""
        self._versions: dict[str, str] = {}
        self._rows = rows
        self._target = target
        self._guard = Guard(rows.snapshot, rows.settings)
        self._db = sqlite3.connect("")
        self._db.execute(
            """CREATE TABLE files (
                name UNIQUE, step, spare, hash DEFAULT '', row_count DEFAULT 0, sidecar DEFAULT 0
            )"""
        )

    def close(self) -> None:
        self._db.close()

    def path(self, name: str, *, replaces: bytes | None = None, rows: int = 0) -> Path:
        """Where to write the file. Nothing is lost with a present one that still holds `replaces`.

        `rows` is how many rows are not delivered if a person's file is kept in its place. Files
        are put in place last first, so an index that is begun first appears last.
        """
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise CaptionAssetsError(f"The name {name} leads outside {self.folder}. Rename it.")
        spare = None if replaces is None else bytes_hash(replaces)
        try:
            added = self._db.execute(
                "INSERT INTO files (name, step, spare, row_count) VALUES (?, 'write', ?, ?)",
                (os.fsencode(name), spare, rows),
            )
        except sqlite3.IntegrityError:
            raise CaptionAssetsError(f"Two rows want the file {name}. Rename one.") from None
        # With no extension, what a killed export leaves behind means nothing to a trainer.
        return self.scratch / str(added.lastrowid)

    def check(self, name: str) -> None:
        """Refuses a file that `publish` would refuse, before the work of writing it is done."""
        self._guard.check(self.folder / name, ours=True)
        self._guard.check_is_not_read_back(self.folder / name)

    def set_version(self, name: str, version: str) -> None:
        """Note what the file was made from, so that `is_current` can save writing it again."""
        self._versions[name] = version

    def is_current(self, name: str, version: str) -> bool:
        path = self.folder / name
        known = [one for one in self.ledger.about(name) if one.version == version]
        present = file_hash(path) if known and path.is_file() else None
        if written := next((one for one in known if one.hash == present), None):
            self.ledger.add(written._replace(dataset=self._rows.snapshot.name))
        return bool(written)

    def publish_so_far(self) -> None:
        """Put the files in place, and go on with none staged. Each must make sense alone."""
        self.publish(whole=False)
        self._db.execute("DELETE FROM files")

    def sidecar_path(self, name: str, *, replaces: bytes | None) -> Path:
        """As `path`, but the caller alone judges whether the present file may be replaced."""
        path = self.path(name, replaces=replaces, rows=1)
        self._db.execute("UPDATE files SET sidecar = 1 WHERE name = ?", [os.fsencode(name)])
        return path

    def drop_sidecar(self, name: str, holding: bytes) -> None:
        """Remove the file if it still holds those bytes."""
        self.removes_sidecars = True
        self._db.execute(
            "INSERT OR IGNORE INTO files (name, step, spare, sidecar) VALUES (?, 'drop', ?, 1)",
            (os.fsencode(name), bytes_hash(holding)),
        )

    def drop_earlier(
        self, dataset: str | None = None, stays: Callable[[str], bool] = lambda _: False
    ) -> None:
        """Remove the unchanged files of earlier exports, or of one dataset's, that this lacks."""
        for name in self._earlier(dataset):
            if not stays(name):
                self._db.execute(
                    "INSERT OR IGNORE INTO files (name, step) VALUES (?, 'drop')",
                    [os.fsencode(name)],
                )

    def _earlier(self, dataset: str | None) -> Iterator[str]:
        nameless = set()
        for written in self.ledger:
            if dataset in (None, written.dataset):
                if written.is_nameless:
                    nameless.add(written.name)
                else:
                    yield written.name
        if not nameless:
            return
        # `prune --deleted` leaves only hashes of pictures' names, so the target is searched.
        inside = "" if self._target == self.folder else f"{self._target.name}.images/"
        for name in files_under(self.folder / inside, but=""):
            if Written(inside + name, "", "").nameless().name in nameless:
                yield inside + name

    def has_kept(self, name: str) -> bool:
        """After `publish`: whether the file was left as it was, being a person's."""
        query = "SELECT 1 FROM files WHERE name = ? AND step IN ('keep', 'leave')"
        return bool(self._db.execute(query, [os.fsencode(name)]).fetchone())

    def publish(self, *, whole: bool, claims: Sequence[str] = ()) -> bool:
        """False if the files only make sense `whole`, and a person's file is in their way.

        `claims` are patterns for the files that a reader would take as part of this export.
        """
        for pattern in claims:
            for path in self.folder.glob(pattern):
                self._db.execute(
                    """INSERT INTO files (name, step) VALUES (?, 'clear')
                       ON CONFLICT DO UPDATE SET step = 'clear' WHERE step = 'drop'""",
                    [os.fsencode(path.relative_to(self.folder).as_posix())],
                )
        self._decide()
        if whole and any(self._files("keep")):
            return False
        # After a crash from here on, the old files and the new are both known as ours.
        self._save_ledger()
        self.before_publishing()
        self._put_in_place()
        for _, name, hash in self._files("write", "same", "remove"):
            self.ledger.forget(name, but=hash)
        self._save_ledger()
        self.after_publishing()
        return True

    def _decide(self) -> None:
        planned = "SELECT rowid, name, spare, step, row_count, sidecar FROM files ORDER BY rowid"
        for number, raw, spare, step, rows, is_sidecar in self._db.execute(planned):
            name, hash = os.fsdecode(raw), ""
            if step == "write":
                hash = _settled_hash(self.scratch / str(number))
                step = self._step_to_write(name, hash, spare, is_sidecar)
            else:
                step = self._step_to_remove(name, spare, in_the_way=step == "clear")
            self._db.execute(
                "UPDATE files SET hash = ?, step = ? WHERE rowid = ?", (hash, step, number)
            )
            if step == "keep":
                self._rows.notes.add(KEPT, name)
                self.rows_kept_back += rows
            elif step in ("write", "same") and not is_sidecar:
                version = self._versions.get(name, "")
                self.ledger.add(Written(name, hash, self._rows.snapshot.name, version))

    def _step_to_write(self, name: str, hash: str, spare: str | None, is_sidecar: bool) -> str:
        path = self.folder / name
        if not path.exists():
            self._guard.check(path)
            self._guard.check_is_not_read_back(path)
            return "write"
        if not path.is_file():
            raise CaptionAssetsError(f"{path} is not a file. Move it, or choose another --to.")
        present = file_hash(path)
        ours = not is_sidecar and bool(self.ledger.owners(name, present))
        if present == hash:
            # A picture that was here before us must never become ours to remove.
            return "same" if ours or not names.is_row(name, "all") else "leave"
        self._guard.check(path, ours=ours)
        self._guard.check_is_not_read_back(path)
        self._spare_other_datasets(name, present)
        is_blank = not (is_sidecar or path.stat().st_size or self.ledger.about(name))
        loses_nothing = ours or is_blank or present == spare
        return "write" if loses_nothing or self._rows.settings.overwrite else "keep"

    def _step_to_remove(self, name: str, spare: str | None, *, in_the_way: bool) -> str:
        path = self.folder / name
        if not path.is_file():
            return "leave" if path.exists() else "remove"
        present = file_hash(path)
        ours = present == spare if spare else bool(self.ledger.owners(name, present))
        self._spare_other_datasets(name, present)
        if in_the_way:
            self._guard.check(path, ours=ours)
            return "remove" if ours or self._rows.settings.overwrite else "keep"
        return "remove" if ours and not self._guard.owner(path, ours=True) else "leave"

    def _spare_other_datasets(self, name: str, hash: str) -> None:
        """People merge datasets by exporting them to one folder, and names like 0001.png clash."""
        settings = self._rows.settings
        kind = "video" if names.is_video(name) else names.is_picture(name) and "picture"
        what = "shard" if settings.format == "shards" else kind
        if settings.overwrite or not what:
            return
        owners = self.ledger.owners(name, hash)
        if owners - {self._rows.snapshot.name}:
            raise UsageError(
                f"This would replace {self.folder / name}, a {what} of the dataset "
                f"'{owners.pop()}'. Choose another --to, or pass --overwrite."
            )

    def _put_in_place(self) -> None:
        is_new = not self.folder.exists()
        root = self.scratch / "whole" if is_new else self.folder
        # Folders come first: a name that cannot be one stops the export before any file moves.
        for _, name, _ in self._files("write"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        for number, name, _ in self._files("write"):
            replace_file(self.scratch / str(number), root / name)
        if is_new:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            replace_file(root, self.folder)
        for _, name, _ in self._files("remove"):
            (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.folder / parent).rmdir()

    def _files(self, *steps: str) -> Iterator[tuple[int, str, str]]:
        found = self._db.execute("SELECT rowid, name, hash, step FROM files ORDER BY rowid DESC")
        return ((n, os.fsdecode(name), hash) for n, name, hash, step in found if step in steps)

    def _save_ledger(self) -> None:
        try:
            self.ledger.save()
        except StoreError:
            remark = "The store cannot be written, so the next export here will need --overwrite"
            if remark not in self._rows.notes.counts:
                self._rows.notes.add(remark, str(self.folder))


@contextmanager
def drafting(rows: ExportRows, target: Path, folder: Path, kind: str) -> Iterator[StagedFiles]:
    """Whatever has not been published by the end is deleted, as is what a killed export left."""
    migrate_sidecar_entries(rows.snapshot.dataset.store)
    mark = digest(str(target))
    scratch = nearest_folder(folder) / f".caption-assets-{mark}"
    with FileLock(cache_folder("exports") / f"{mark}.lock"):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            with (
                closing(FileLedger(rows.snapshot.dataset.store, kind, target)) as ledger,
                closing(StagedFiles(rows, target, folder, scratch, ledger)) as draft,
                closing(EarlierCopies(ledger, folder, scratch)) as copies,
            ):
                rows.find_in_target, rows.find_clip_in_target = copies.find, copies.find_clip
                yield draft
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _settled_hash(path: Path) -> str:
    # A sync for each of a million sidecars would take hours.
    if path.stat().st_size >= _WORTH_A_SYNC:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return file_hash(path)
