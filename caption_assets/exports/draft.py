"""An export's files are written aside, and put in place only once all of them are complete."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath

from filelock import FileLock

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError, StoreError, UsageError
from caption_assets.exports.guard import Guard
from caption_assets.exports.ledger import Ledger, Written, bytes_hash, file_hash
from caption_assets.exports.naming import nearest_folder
from caption_assets.exports.rows import Rows
from caption_assets.host import cache_folder
from caption_assets.sources import names
from caption_assets.store.sidecars import WrittenSidecars

KEPT = "Kept, since a person wrote or changed it; --overwrite replaces it"
_WORTH_A_SYNC = 1 << 20


class Draft:
    """Names are relative to `folder`, and use `/`."""

    def __init__(self, rows: Rows, folder: Path, scratch: Path, ledger: Ledger) -> None:
        self.folder = folder
        self.scratch = scratch
        """For a format's own temporary files. It is on the target's disk."""
        self.ledger = ledger
        self.sidecars = WrittenSidecars(rows.revision.dataset.storage)
        self._rows = rows
        self._guard = Guard(rows.revision)
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE files (name UNIQUE, spare, hash, step)")

    def close(self) -> None:
        self._db.close()

    def path(self, name: str, *, replaces: bytes | None = None) -> Path:
        """Where to write the file. Nothing is lost with a present one that still holds `replaces`.

        Files are put in place last first, so an index that is begun first appears last.
        """
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise CaptionAssetsError(f"The name {name} leads outside {self.folder}. Rename it.")
        spare = None if replaces is None else bytes_hash(replaces)
        try:
            added = self._db.execute(
                "INSERT INTO files VALUES (?, ?, '', 'write')", (os.fsencode(name), spare)
            )
        except sqlite3.IntegrityError:
            raise CaptionAssetsError(f"Two rows want the file {name}. Rename one.") from None
        # With no extension, what a killed export leaves behind means nothing to a trainer.
        return self.scratch / str(added.lastrowid)

    def drop(self, name: str) -> None:
        """Remove the file if it is ours and unchanged, and this export does not write it."""
        self._db.execute(
            "INSERT OR IGNORE INTO files VALUES (?, NULL, '', 'drop')", [os.fsencode(name)]
        )

    def drop_earlier(self, dataset: str | None = None) -> None:
        """`drop` all that earlier exports wrote here, or only those of one dataset."""
        for written in self.ledger:
            if dataset in (None, written.dataset):
                self.drop(written.name)

    def publish(self, *, whole: bool, claims: Sequence[str] = ()) -> bool:
        """False if the files only make sense `whole`, and a person's file is in their way.

        `claims` are patterns for the files that a reader would take as part of this export.
        """
        for pattern in claims:
            for path in self.folder.glob(pattern):
                self._db.execute(
                    """INSERT INTO files VALUES (?, NULL, '', 'clear')
                       ON CONFLICT DO UPDATE SET step = 'clear' WHERE step = 'drop'""",
                    [os.fsencode(path.relative_to(self.folder).as_posix())],
                )
        self._decide()
        if whole and any(self._files("keep")):
            return False
        # After a crash from here on, the old files and the new are both known as ours.
        self._save_ledger()
        with suppress(StoreError):  # The ledger has said that the store cannot be written.
            self.sidecars.save()
        self._put_in_place()
        for _, name, hash in self._files("write", "same", "remove"):
            self.ledger.forget(name, but=hash)
        self._save_ledger()
        return True

    def _decide(self) -> None:
        revision, settings = self._rows.revision, self._rows.settings
        planned = "SELECT rowid, name, spare, step FROM files ORDER BY rowid"
        for number, raw, spare, step in self._db.execute(planned):
            name, hash = os.fsdecode(raw), ""
            if step == "write":
                hash = _settled_hash(self.scratch / str(number))
                step = self._step_to_write(name, hash, spare)
            else:
                step = self._step_to_remove(name, in_the_way=step == "clear")
            self._db.execute(
                "UPDATE files SET hash = ?, step = ? WHERE rowid = ?", (hash, step, number)
            )
            if step == "keep":
                self._rows.notes.add(KEPT, name)
            elif step in ("write", "same"):
                self.ledger.add(
                    Written(name, hash, revision.name, settings.prefix, settings.suffix)
                )

    def _step_to_write(self, name: str, hash: str, spare: str | None) -> str:
        path = self.folder / name
        if not path.exists():
            self._guard.check(path)
            return "write"
        if not path.is_file():
            raise CaptionAssetsError(f"{path} is not a file. Move it, or choose another --to.")
        present = file_hash(path)
        ours = self.ledger.holds(name, present)
        if present == hash:
            # A picture that was here before us must never become ours to remove.
            return "same" if ours or not names.is_picture(name) else "leave"
        self._guard.check(path, ours=ours)
        self._spare_other_datasets(name, present)
        is_blank = not path.stat().st_size and not self.ledger.about(name)
        loses_nothing = ours or is_blank or present == spare
        return "write" if loses_nothing or self._rows.settings.overwrite else "keep"

    def _step_to_remove(self, name: str, *, in_the_way: bool) -> str:
        path = self.folder / name
        if not path.is_file():
            return "leave" if path.exists() else "remove"
        present = file_hash(path)
        ours = self.ledger.holds(name, present)
        self._spare_other_datasets(name, present)
        if in_the_way:
            self._guard.check(path, ours=ours)
            return "remove" if ours or self._rows.settings.overwrite else "keep"
        return "remove" if ours and not self._guard.owner(path, ours=True) else "leave"

    def _spare_other_datasets(self, name: str, hash: str) -> None:
        """People merge datasets by exporting them to one folder, and names like 0001.png clash."""
        if self._rows.settings.overwrite or not names.is_picture(name):
            return
        owners = {written.dataset for written in self.ledger.about(name) if written.hash == hash}
        if owners - {self._rows.revision.name}:
            raise UsageError(
                f"This would replace {self.folder / name}, a picture of the dataset "
                f"'{owners.pop()}'. Choose another --to, or pass --overwrite."
            )

    def _put_in_place(self) -> None:
        is_new = not self.folder.exists()
        root = self.scratch / "whole" if is_new else self.folder
        # Folders come first: a name that cannot be one stops the export before any file moves.
        for _, name, _ in self._files("write"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        for number, name, _ in self._files("write"):
            (self.scratch / str(number)).replace(root / name)
        if is_new:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            root.replace(self.folder)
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
def drafting(rows: Rows, target: Path, folder: Path, kind: str) -> Iterator[Draft]:
    """Whatever has not been published by the end is deleted, as is what a killed export left."""
    mark = digest(str(target))
    scratch = nearest_folder(folder) / f".caption-assets-{mark}"
    with FileLock(cache_folder("exports") / f"{mark}.lock"):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            with (
                closing(Ledger(rows.revision.dataset.store, kind, target)) as ledger,
                closing(Draft(rows, folder, scratch, ledger)) as draft,
            ):
                yield draft
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _settled_hash(path: Path) -> str:
    # A sync for each of a million sidecars would take hours.
    if path.stat().st_size >= _WORTH_A_SYNC:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return file_hash(path)
