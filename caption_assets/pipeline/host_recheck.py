"""Finds the rows that failed because their host was down, and probes each such host once.

Those rows stay failed until their host answers, so a dataset with dead hosts is complete.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.base import Notify
from caption_assets.errors import StoreError
from caption_assets.host import cache_folder
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.records import MOST_ATTEMPTS
from caption_assets.store.chunks import Chunk
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.result_files import ResultFile
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally

_HOST_REASONS = frozenset(
    {
        "no_such_host",
        "dns_failed",
        "connection_refused",
        "connection_failed",
        "tls_error",
        "timeout",
        "server_error",
    }
)
_MOST_ATTEMPTS = 2 * MOST_ATTEMPTS
"""A probe costs no attempt. This ends the retries where a host answers probes but not its rows."""

_Cached = dict[str, tuple[str, set[str]]]
"""By partition key: a digest of the chunk's result files, and the hosts that they name."""


def chunks_to_recheck(tallies: Mapping[Chunk, Tally], options: Options) -> list[Chunk]:
    """The chunks that may have such rows. Workers skip this, or each would probe every host."""
    if options.worker or options.retry_failed:
        return []
    return [chunk for chunk, tally in tallies.items() if _HOST_REASONS & tally.reasons.keys()]


def reopen_rows_of_recovered_hosts(
    snapshot: Snapshot, chunks: Sequence[Chunk], notify: Notify, stopping: Callable[[], bool]
) -> dict[Chunk, int]:
    """Make the failed rows of each host that is back missing, and count them by chunk.

    It blocks. It reads no row of the source, and starts no engine.
    """
    down = _down_hosts(snapshot, chunks, stopping) if chunks else {}
    origins = {origin for hosts in down.values() for origin in hosts}
    if not origins or stopping():
        return {}
    from caption_assets.sources.web.down_hosts import hosts_that_answer

    notify(f"Checking {len(origins):,} host(s) that gave an earlier run no reply.")
    back = asyncio.run(hosts_that_answer(snapshot.settings.download, origins, stopping))
    reopened = {
        chunk: _reopen(snapshot, chunk, back)
        for chunk, hosts in down.items()
        if not (back.isdisjoint(hosts) or stopping())
    }
    if rows := sum(reopened.values()):
        notify(f"Fetching {rows:,} row(s) from {len(back):,} host(s) that answer again.")
    return reopened


def _reopen(snapshot: Snapshot, chunk: Chunk, hosts: set[str]) -> int:
    records = [
        replace(record, status="retryable", generation=record.generation + 1)
        for record in snapshot.results.records(chunk)
        if record.status == "failed"
        and record.reason in _HOST_REASONS
        and _down_host(record.detail, record.attempts) in hosts
    ]
    if records:
        snapshot.results.commit(records)
    return len(records)


def _down_hosts(
    snapshot: Snapshot, chunks: Sequence[Chunk], stopping: Callable[[], bool]
) -> dict[Chunk, set[str]]:
    """The answer is cached on this machine, so a chunk is read again only when it has changed."""
    cache = LocalStorage(str(cache_folder(snapshot.manifest.dataset_id)))
    name = f"down-hosts-{snapshot.manifest.recipe_id}.msgpack"
    cached: _Cached = {}
    with suppress(FileNotFoundError, StoreError, msgspec.DecodeError):
        cached = msgspec.msgpack.decode(cache.read(name), type=_Cached)
    found, changed = {}, False
    for chunk, files in snapshot.stored(chunks):
        if stopping():
            break
        version = digest(sorted(file.path for file in files))
        if chunk.partition not in cached or cached[chunk.partition][0] != version:
            cached[chunk.partition] = version, _read_down_hosts(snapshot, chunk, files)
            changed = True
        found[chunk] = cached[chunk.partition][1]
    if changed:
        with suppress(StoreError):
            cache.write(name, msgspec.msgpack.encode(cached))
    return found


def _read_down_hosts(snapshot: Snapshot, chunk: Chunk, files: list[ResultFile]) -> set[str]:
    import pyarrow.compute as pc

    table = snapshot.results.table(chunk, ("reason", "detail", "attempts"), files)
    failed = table.filter(
        (pc.field("status") == "failed") & pc.field("reason").isin(list(_HOST_REASONS))
    )
    hosts = map(_down_host, failed["detail"].to_pylist(), failed["attempts"].to_pylist())
    return set(filter(None, hosts))


def _down_host(detail: str | None, attempts: int) -> str | None:
    from caption_assets.sources.web.down_hosts import marked_host

    return marked_host(detail) if attempts < _MOST_ATTEMPTS else None
