"""What Dagster shows of chunks and shards. All of it is read from the store, so it is the same
whichever run made the captions. Users' text goes in tables and JSON, which the UI shows as text."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dagster as dg

from caption_assets.digests import digest
from caption_assets.orchestration.binding import shard_key
from caption_assets.orchestration.names import COMPLETE, DATA_VERSION_TAG, NO_FAILED_ROWS
from caption_assets.store.accounting import missing_rows
from caption_assets.store.chunks import Chunk
from caption_assets.store.result_files import ResultFile
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally, add_up

_MOST_PARTITIONS = 100
_MOST_RANGES = 200
_MOST_FAILED_ROWS = 50
_SAMPLES = 5
_MOST_CHARACTERS = 500


class ChunkReports:
    """Describes the chunks of one snapshot, with the edits that are in force."""

    def __init__(self, snapshot: Snapshot) -> None:
        from caption_assets.store.edits import Edits

        self._snapshot = snapshot
        self._edits = Edits(snapshot.dataset.storage)

    def version(self, chunk: Chunk, files: list[ResultFile] | None = None) -> str:
        """Changes with the chunk's results, and with the edits of its own rows."""
        from caption_assets.store.records import content_hashes

        results = self._snapshot.results
        files = results.chunk_files(chunk) if files is None else files
        own = []
        if edits := self._edits.in_force():
            contents = content_hashes(results.table(chunk, ["pictures"], files)["pictures"])
            own = [(content, edits[content]) for content in contents if content in edits]
        # A result file's name holds its checksum.
        return digest(sorted(file.path for file in files), own)

    def materialization(self, chunk: Chunk, tally: Tally) -> dg.AssetMaterialization:
        files = self._snapshot.results.chunk_files(chunk)
        edited, samples = self.samples(chunk, files)
        return dg.AssetMaterialization(
            shard_key(self._snapshot.name, chunk.place.asset),
            partition=chunk.partition,
            description=f"Counts of this chunk alone: rows {chunk.start:,} to {chunk.stop - 1:,}.",
            tags={DATA_VERSION_TAG: self.version(chunk, files)},
            metadata={
                "chunk": dg.MetadataValue.text(
                    f"{chunk.place.name}, rows {chunk.start:,} to {chunk.stop - 1:,}. The counts "
                    f"here are this chunk's; the dataset's are on {self._snapshot.name}"
                    "/dataset/captions."
                ),
                "dagster/partition_row_count": tally.total,
                "captioned": tally.captioned,
                "failed": tally.failed,
                "skipped": tally.skipped,
                "edited": edited,
                "failure reasons": dg.MetadataValue.json(tally.reasons),
                "flags": dg.MetadataValue.json(tally.flags),
                "captions": samples,
            },
        )

    def samples(
        self, chunk: Chunk, files: list[ResultFile] | None = None
    ) -> tuple[int, dg.TableMetadataValue]:
        """How many of the chunk's rows are edited, and a few captions, the edited ones first."""
        import pyarrow.compute as pc

        from caption_assets.store.replacements import Replacements
        from caption_assets.store.table import ChunkTable

        records = self._snapshot.results.table(chunk, files=files)
        edited, rows = 0, []
        if len(records):
            rules = Replacements.of(self._snapshot)
            whole = ChunkTable(chunk, records, self._edits.in_force(), rules).table
            shown = whole.select(["key", "captions", "edit"])
            shown = shown.filter(pc.greater(pc.list_value_length(shown["captions"]), 0))
            by_hand, by_model = (shown.filter(f(shown["edit"])) for f in (pc.is_valid, pc.is_null))
            edited = len(by_hand)
            rows = [*by_hand[:_SAMPLES].to_pylist(), *by_model[:_SAMPLES].to_pylist()][:_SAMPLES]
        return edited, table(("key", "caption"), ((r["key"], r["captions"][0]) for r in rows))


def evaluations(
    snapshot: Snapshot, key: dg.AssetKey, tallies: Mapping[Chunk, Tally]
) -> list[dg.AssetCheckEvaluation]:
    """Both checks of a shard's asset or of the dataset's, from the tallies of all its chunks."""
    tally, of_shard = add_up(tallies.values()), len(key.path) == 2
    unread = [
        shard.path
        for shard in snapshot.uncounted()
        if not of_shard or snapshot.place(shard).asset == key.path[1]
    ]
    listed = itertools.islice(missing_rows(snapshot, dict(tallies)), _MOST_PARTITIONS)
    ranges = {chunk.partition: chunk.job_id_ranges(rows)[:_MOST_RANGES] for chunk, rows in listed}
    complete = "Every row is captioned, failed with a reason, or skipped."
    if tally.missing or unread:
        complete = (
            f"{tally.missing:,} of {tally.total:,} rows are missing"
            + (f", and {len(unread):,} shard(s) are not yet read" if unread else "")
            + f". Materialize `{snapshot.name}/dataset/captions` to caption them."
        )
    failed = f"{tally.failed:,} of {tally.total:,} rows failed."
    if tally.failed > _MOST_FAILED_ROWS:
        failed += f" `caption-assets status {snapshot.name} --failed` lists them all."
    return [
        dg.AssetCheckEvaluation(
            key,
            COMPLETE,
            passed=not (tally.missing or unread),
            severity=dg.AssetCheckSeverity.ERROR,
            description=complete,
            metadata=counts(tally) | {"missing job_ids": dg.MetadataValue.json(ranges)},
        ),
        dg.AssetCheckEvaluation(
            key,
            NO_FAILED_ROWS,
            passed=not tally.failed,
            severity=dg.AssetCheckSeverity.WARN,
            description=failed,
            metadata={
                "failed": tally.failed,
                "reasons": dg.MetadataValue.json(tally.reasons),
                "failed rows": table(("key", "job_id", "reason"), _failed_rows(snapshot, tallies)),
            },
        ),
    ]


def _failed_rows(snapshot: Snapshot, tallies: Mapping[Chunk, Tally]) -> list[tuple[str, ...]]:
    found: list[tuple[str, ...]] = []
    for chunk in (chunk for chunk, tally in tallies.items() if tally.failed):
        rows = snapshot.results.table(chunk, ("key", "reason")).to_pylist()
        failed = (row for row in rows if row["status"] == "failed")
        found += [(row["key"], chunk.job_id(row["row"]), row["reason"]) for row in failed]
        if len(found) >= _MOST_FAILED_ROWS:
            break
    return found[:_MOST_FAILED_ROWS]


def check_specs(key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    described = {
        COMPLETE: "No row is missing. Lists the missing job_ids, by partition.",
        NO_FAILED_ROWS: "No row has failed for good. Names the rows, and counts the reasons.",
    }
    return [dg.AssetCheckSpec(name, asset=key, description=d) for name, d in described.items()]


def check_results(
    context: dg.AssetExecutionContext, evaluated: Iterable[dg.AssetCheckEvaluation]
) -> list[dg.AssetCheckResult]:
    """Those that the run has selected, in the form that an asset yields its own checks in."""
    return [
        dg.AssetCheckResult(
            passed=one.passed,
            asset_key=one.asset_key,
            check_name=one.check_name,
            metadata=one.metadata,
            severity=one.severity,
            description=one.description,
        )
        for one in evaluated
        if one.asset_check_key in context.selected_asset_check_keys
    ]


def counts(tally: Tally) -> dict[str, Any]:
    return {n: getattr(tally, n) for n in ("total", "captioned", "failed", "skipped", "missing")}


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> dg.TableMetadataValue:
    records = [
        dg.TableRecord({c: text[:_MOST_CHARACTERS] for c, text in zip(columns, row, strict=True)})
        for row in rows
    ]
    return dg.MetadataValue.table(records, dg.TableSchema(list(map(dg.TableColumn, columns))))


def by_asset(snapshot: Snapshot, tallies: Mapping[Chunk, Tally]) -> dict[str, dict[Chunk, Tally]]:
    grouped: dict[str, dict[Chunk, Tally]] = {asset: {} for asset in snapshot.assets()}
    for chunk, tally in tallies.items():
        grouped[chunk.place.asset][chunk] = tally
    return grouped
