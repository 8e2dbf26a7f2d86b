"""Claims, which keep two runs off one chunk. They only save work: no result depends on one."""

import time
import uuid
from contextlib import suppress

import msgspec
import psutil

from caption_assets.errors import StoreError
from caption_assets.host import Process
from caption_assets.store.chunks import Chunk
from caption_assets.store.storage import Storage

HEARTBEAT_SECONDS = 5
LEASE_SECONDS = 60
WORKERS = "claims/workers"
_MOST_MISSES = 5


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


def live_workers(storage: Storage) -> list[Worker]:
    beats = [(worker, at, worker.process.alive()) for worker, at in _heartbeats(storage)]
    now = _time_on(storage) if any(alive is None for *_, alive in beats) else 0
    return [w for w, at, alive in beats if alive or (alive is None and now - at < LEASE_SECONDS)]


def _heartbeats(storage: Storage) -> list[tuple[Worker, float]]:
    """Each with its time, by the storage's clock."""
    return [
        (worker, entry.modified)
        for entry in storage.files(WORKERS, str.isalnum)
        if (worker := storage.read_json(f"{WORKERS}/{entry.name}", Worker))
    ]


def _time_on(storage: Storage) -> float:
    """Hosts' clocks disagree, so ours stands in only for a store that we may not write to."""
    with suppress(StoreError):
        storage.write("claims/clock", b"")
        for entry in storage.files("claims", "clock".__eq__):
            return entry.modified
    return time.time()


def _is_suspended(process: Process) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
    return False


class Claims:
    """One run's claims. A claim names its worker, whose one heartbeat renews them all."""

    def __init__(self, storage: Storage, run_id: str, label: str | None = None) -> None:
        self._storage = storage
        self._me = Worker(id=uuid.uuid4().hex, process=Process.here(), run_id=run_id, label=label)
        self._held: dict[Chunk, list[str]] = {}
        self._live: set[str] = set()
        self._dead: set[str] = set()
        self._first_seen: dict[str, tuple[float, float]] = {}
        """Each worker's last heartbeat, and when we first saw it by our monotonic clock."""
        self.beat()
        if not storage.allows_several_writers():
            self._refuse_other_workers()

    def _refuse_other_workers(self) -> None:
        others = [worker for worker in live_workers(self._storage) if worker.id != self._me.id]
        if others or self._me.label not in (None, "0/1"):
            self.close()
            remedy = "Wait for the other run to end" if others else "Run without --worker"
            raise StoreError(
                f"{self._storage.root} takes one writer at a time, because its storage has no "
                f"exclusive create. {remedy}, or use a shared folder or S3 with --store."
            )

    def beat(self, done: int = 0, rate: float = 0) -> None:
        worker = msgspec.structs.replace(self._me, done=done, rate=rate)
        self._storage.write(f"{WORKERS}/{worker.id}", msgspec.json.encode(worker))

    def look_again(self) -> None:
        """Forget who seemed to be alive, before another round of `take`."""
        self._live = set()

    def take(self, chunk: Chunk) -> bool:
        # A dead worker's claim is not replaced but followed by the next number, so that only one
        # of several who find it dead gets the chunk.
        paths: list[str] = []
        misses = 0
        while True:
            path = f"claims/chunks/{chunk.partition}.{len(paths)}"
            try:
                owner = self._storage.read(path).decode(errors="replace")
            except FileNotFoundError:
                if self._storage.create(path, self._me.id.encode()):
                    self._held[chunk] = [*paths, path]
                    return True
                misses += 1
                # NFS can keep a name that cannot be read. It is passed over like a dead claim.
                if misses == _MOST_MISSES:
                    paths.append(path)
                    misses = 0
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
            self._storage.delete(f"{WORKERS}/{worker}" for worker in {self._me.id, *self._dead})

    def _is_live(self, owner: str) -> bool:
        if owner not in self._live:
            beats = _heartbeats(self._storage)
            # Leases are judged against our own heartbeat's time, since hosts' clocks disagree.
            now = next((at for worker, at in beats if worker.id == self._me.id), time.time())
            self._live = {worker.id for worker, at in beats if self._works(worker, at, now)}
            self._dead = {worker.id for worker, _ in beats} - self._live
        return owner in self._live

    def _works(self, worker: Worker, beat: float, now: float) -> bool:
        alive = worker.process.alive()
        # A run that Ctrl-Z has suspended may never be resumed, so it too is left to its lease.
        if alive is not None and not (alive and _is_suspended(worker.process)):
            return alive
        # Some shared disks stamp a file by its writer's clock, which may be far ahead.
        if self._first_seen.get(worker.id, (None,))[0] != beat:
            self._first_seen[worker.id] = beat, time.monotonic()
        unchanged = time.monotonic() - self._first_seen[worker.id][1]
        return max(now - beat, unchanged) < LEASE_SECONDS
