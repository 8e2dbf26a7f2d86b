"""The replies that this host has had, until a key file of the store points at them.

They enter it as they arrive, so a killed run repeats little more than was in flight.
"""

import sqlite3
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.host import cache_folder
from caption_assets.store.key_index import Found
from caption_assets.store.keys import Mark, StoredRow, marks_of
from caption_assets.store.snapshot import Snapshot

_AT_ONCE = 500
"""Rows or keys in one statement."""
_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS replies (key INTEGER, variant INTEGER, row BLOB, UNIQUE (key, variant));
"""

_decode_row = msgspec.msgpack.Decoder(StoredRow).decode


class Journal:
    """A SQLite file that the host's runs of one dataset share.

    `find`, `trims` and `remember` belong to one thread, and never wait for a writer.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        # A copy of a store has the same dataset id, and must not see the original's replies.
        folder = cache_folder(snapshot.manifest.dataset_id, digest(snapshot.dataset.storage.root))
        self._path = folder / f"reuse-journal-{snapshot.manifest.prunes}.sqlite"
        self._writing = threading.Lock()
        self._fresh: deque[tuple[Mark, StoredRow]] = deque()
        self._unflushed: dict[int, StoredRow] = {}
        with self._explained(), FileLock(folder / "reuse.lock"):
            _delete(path for path in folder.glob("reuse-*") if path.stem != self._path.stem)
            _delete(folder.parent.glob("reuse-*"))
            try:
                self._writer = self._connect(_TABLES)
            except sqlite3.OperationalError:
                raise
            except sqlite3.DatabaseError:
                _delete(folder.glob("reuse-*"))
                self._writer = self._connect(_TABLES)
            self._reader = self._connect()

    def _connect(self, script: str = "") -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=600, check_same_thread=False)
        try:
            connection.executescript(f"{script} PRAGMA synchronous = NORMAL;")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def find(self, keys: Sequence[int]) -> Found:
        found: Found = defaultdict(list)
        # Unflushed first: `flush` moves a row to the table, and never the other way.
        found.update((key, [row]) for key in keys if (row := self._unflushed.get(key)))
        with self._explained():
            for start in range(0, len(keys), _AT_ONCE):
                some = keys[start : start + _AT_ONCE]
                sql = f"SELECT key, row FROM replies WHERE key IN ({','.join('?' * len(some))})"
                for key, row in self._reader.execute(sql, some):
                    found[key].append(_decode_row(row))
        return found

    def trims(self) -> int:
        """How often any run has trimmed it. A change means that there are new key files."""
        with self._explained():
            return int(self._reader.execute("PRAGMA user_version").fetchone()[0])

    def remember(self, row: StoredRow) -> None:
        for mark in marks_of(row):
            self._unflushed[mark[0]] = row
            self._fresh.append((mark, row))

    def flush(self) -> None:
        with self._writing:
            batch = [self._fresh.popleft() for _ in range(len(self._fresh))]
            with self._explained(), self._writer as db:
                # Not executemany: it gives up the GIL for each row, and waits for the busy event
                # loop to get it back, holding the write lock all the while.
                for start in range(0, len(batch), _AT_ONCE):
                    some = batch[start : start + _AT_ONCE]
                    places = ",".join(["(?,?,?)"] * len(some))
                    db.execute(
                        f"INSERT OR REPLACE INTO replies VALUES {places}",
                        [v for mark, row in some for v in (*mark, msgspec.msgpack.encode(row))],
                    )
            for (key, _), row in batch:
                if self._unflushed.get(key) is row:
                    self._unflushed.pop(key, None)

    def trim(self, is_stored: Callable[[Mark], bool]) -> None:
        """Forget the replies that key files now point at."""
        self.flush()
        with self._explained(), self._writing, self._writer as db:
            db.execute("BEGIN IMMEDIATE")
            # As one row, for the same reason as in `flush`.
            sql = "SELECT json_group_array(json_array(rowid, key, variant)) FROM replies"
            held = msgspec.json.decode(db.execute(sql).fetchone()[0])
            if done := [rowid for rowid, key, variant in held if is_stored((key, variant))]:
                db.execute(
                    "DELETE FROM replies WHERE rowid IN (SELECT value FROM json_each(?))",
                    [msgspec.json.encode(done).decode()],
                )
                trims = db.execute("PRAGMA user_version").fetchone()[0]
                db.execute(f"PRAGMA user_version = {trims + 1}")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"The journal of replies {self._path} failed: {error}. It is only a cache: delete "
                "it, or set CAPTION_ASSETS_CACHE to a folder on a local disk with room."
            ) from error


def delete_journal(dataset_id: str) -> None:
    """On this host. Others drop theirs when they next see the manifest's count of prunes."""
    _delete(cache_folder(dataset_id).rglob("reuse-*"))


def _delete(paths: Iterable[Path]) -> None:
    for path in list(paths):
        with suppress(OSError):
            path.unlink()
