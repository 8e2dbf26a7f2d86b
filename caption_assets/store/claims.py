"""Claims keep two runs off one chunk. They only save work: no result depends on one."""

import time
import uuid
from contextlib import suppress

import msgspec

from caption_assets.errors import StoreError
from caption_assets.host import Process
from caption_assets.store.chunks import Chunk
from caption_assets.store.storage import Storage

HEARTBEAT_SECONDS = 5
LEASE_SECONDS = 60
_WORKERS = "claims/workers"


class Worker(msgspec.Struct, frozen=True, kw_only=True):
    """A run that is captioning, as its last heartbeat described it."""

    id: str
    process: Process
    run_id: str
    label: str | None = None
    """Such as `2/8`."""
    done: int = 0
    rate: float = 0
    """Rows a second, lately."""


def live_workers(storage: Storage, now: float | None = None) -> list[Worker]:
    """`now` is by the storage's clock, where that is known."""
    now = time.time() if now is None else now
    live = []
    for entry in storage.files(_WORKERS):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            worker = msgspec.json.decode(storage.read(f"{_WORKERS}/{entry.name}"), type=Worker)
            alive = worker.process.alive()
            if alive or (alive is None and now - entry.modified < LEASE_SECONDS):
                live.append(worker)
    return live


class Claims:
    """One run's claims. A claim names its worker, whose one heartbeat renews them all."""

    def __init__(self, storage: Storage, run_id: str, label: str | None = None) -> None:
        self._storage = storage
        self._me = Worker(id=uuid.uuid4().hex, process=Process.here(), run_id=run_id, label=label)
        self._held: dict[Chunk, list[str]] = {}
        self._live: set[str] = set()
        self._dead: set[str] = set()
        self.beat()

    def beat(self, done: int = 0, rate: float = 0) -> None:
        worker = msgspec.structs.replace(self._me, done=done, rate=rate)
        self._storage.write(f"{_WORKERS}/{worker.id}", msgspec.json.encode(worker))

    def look_again(self) -> None:
        """Forget who seemed to be alive, before another round of `take`."""
        self._live = set()

    def take(self, chunk: Chunk) -> bool:
        # A dead worker's claim is not replaced but followed by the next number, so that only one
        # of several who find it dead gets the chunk.
        paths: list[str] = []
        while True:
            path = f"claims/chunks/{chunk.partition}.{len(paths)}"
            try:
                owner = self._storage.read(path).decode(errors="replace")
            except FileNotFoundError:
                if self._storage.create(path, self._me.id.encode()):
                    self._held[chunk] = [*paths, path]
                    return True
                continue
            if self._is_live(owner):
                return False
            paths.append(path)

    def release(self, chunk: Chunk) -> None:
        self._storage.delete(reversed(self._held.pop(chunk, [])))

    def close(self) -> None:
        with suppress(StoreError):
            for chunk in list(self._held):
                self.release(chunk)
            self._storage.delete(f"{_WORKERS}/{worker}" for worker in {self._me.id, *self._dead})

    def _is_live(self, owner: str) -> bool:
        if owner not in self._live:
            # Leases are judged against our own heartbeat's time, since hosts' clocks disagree.
            mine = self._storage.files(_WORKERS, self._me.id.__eq__)
            now = mine[0].modified if mine else None
            self._live = {worker.id for worker in live_workers(self._storage, now)}
        if owner not in self._live and owner.isalnum():
            self._dead.add(owner)
        return owner in self._live
