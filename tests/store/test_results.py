"""Result files: which record wins, and what a crash, a race or damage can do to them."""

import itertools
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_assets.sources.base import Shard
from caption_assets.store.accounting import COUNTED, count
from caption_assets.store.chunks import split_shard
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.manifest import Place
from caption_assets.store.records import STATUS_ORDER, Record
from caption_assets.store.result_files import BLOCK_ROWS
from caption_assets.store.results import Results


def record(row, status="captioned", generation=0, key="k"):
    return Record(
        shard="s",
        row=row,
        generation=generation,
        key=key,
        status=status,
        reason=None if status == "captioned" else "why",
        time=datetime.now(UTC),
        host="here",
        run_id="run",
    )


def chunks(rows, size, removed=()):
    shard = Shard(id="s", kind="files", path="s", rows=rows, removed=tuple(removed))
    return list(split_shard(shard, Place(name="s", asset="s"), None, size, ""))


@pytest.fixture
def results(tmp_path):
    # DuckDB would take this folder's name for a glob, and for a partition.
    return Results(LocalStorage(str(tmp_path / "set[1]" / "row=7")), "recipe")


WRITES = st.lists(st.tuples(st.integers(0, 19), st.sampled_from(STATUS_ORDER), st.integers(0, 2)))


@settings(max_examples=40)
@given(
    parts=st.lists(WRITES.filter(bool), max_size=5),
    seal_size=st.integers(1, 20),
    read_size=st.integers(1, 20),
    removed=st.sets(st.integers(0, 19), max_size=5),
)
def test_each_live_row_is_seen_once_whatever_the_parts_and_chunk_sizes(
    parts, seal_size, read_size, removed
):
    best = {}
    for row, status, generation in itertools.chain(*parts):
        rank = (generation, STATUS_ORDER.index(status))
        best[row] = max(best.get(row, rank), rank)
    expected = [(row, *best[row]) for row in sorted(best) if row not in removed]

    with tempfile.TemporaryDirectory() as folder:
        results = Results(LocalStorage(folder), "recipe")
        for part in parts:
            results.commit([record(*write) for write in part])
        for chunk in chunks(20, seal_size)[::2]:
            results.seal(chunk)
        reading = chunks(20, read_size, sorted(removed))
        found = [r for chunk in reading for r in results.records(chunk)]
        tallies = [count(chunk, results.table(chunk)) for chunk in reading]
        narrow = [count(c, results.table_and_damage(c, COUNTED, None)[0]) for c in reading]

    assert [(r.row, r.generation, STATUS_ORDER.index(r.status)) for r in found] == expected
    assert narrow == tallies
    settled = sum(status > 0 for _, _, status in expected)
    assert sum(tally.missing for tally in tallies) == 20 - len(removed) - settled


def test_sealing_leaves_one_file_that_any_parquet_reader_opens(results):
    (chunk,) = chunks(10, 10)
    results.commit([record(0), record(3)])
    results.commit([record(1)])
    path = results.seal(chunk, [record(2, "failed")])

    assert [file.path for file in results.chunk_files(chunk)] == [path]
    Path("copy.parquet").write_bytes(results.storage.read(path))
    assert duckdb.sql("SELECT row, status FROM 'copy.parquet'").fetchall() == [
        (0, "captioned"),
        (1, "captioned"),
        (2, "failed"),
        (3, "captioned"),
    ]


def test_a_part_that_arrives_during_sealing_is_not_deleted(results, monkeypatch):
    (chunk,) = chunks(10, 10)
    results.commit([record(0)])
    write = results.storage.write

    def write_with_a_rival(path, data):
        write(path, data)
        if "/sealed/" in path:
            results.commit([record(5)])

    monkeypatch.setattr(results.storage, "write", write_with_a_rival)
    results.seal(chunk)
    assert [r.row for r in results.records(chunk)] == [0, 5]


def test_a_reader_whose_listing_was_sealed_away_lists_again(results):
    (chunk,) = chunks(10, 10)
    results.commit([record(0)])
    results.commit([record(1)])
    stale = results.chunk_files(chunk)
    results.seal(chunk)
    assert [r.row for r in results.records(chunk, stale)] == [0, 1]


def test_no_flipped_bit_or_cut_goes_unnoticed(results):
    (chunk,) = chunks(10, 10)
    file = Path(results.storage.root, results.commit([record(row) for row in range(10)]))
    whole = file.read_bytes()
    for at in range(0, len(whole), 97):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert results.records(chunk) == []


def test_sealing_sets_a_damaged_part_aside_and_keeps_the_rest(results):
    (chunk,) = chunks(10, 10)
    Path(results.storage.root, results.commit([record(0)])).write_bytes(b"cut")
    results.commit([record(1)])
    results.seal(chunk)

    assert [r.row for r in results.records(chunk)] == [1]
    assert [f.read_bytes() for f in Path(results.storage.root, "damaged").rglob("*.parquet")] == [
        b"cut"
    ]


@pytest.mark.parametrize("seal_size", [1000, 70_000, 3 * BLOCK_ROWS])
@pytest.mark.parametrize("read_size", [1000, 70_000, 3 * BLOCK_ROWS])
def test_rows_at_the_edges_of_blocks_are_found_at_any_chunk_size(results, seal_size, read_size):
    rows = [0, BLOCK_ROWS - 1, BLOCK_ROWS, 2 * BLOCK_ROWS - 1, 2 * BLOCK_ROWS, 3 * BLOCK_ROWS - 1]
    sealing = chunks(3 * BLOCK_ROWS, seal_size)
    paths = {
        row // seal_size: results.seal(sealing[row // seal_size], [record(row)]) for row in rows
    }

    reading = chunks(3 * BLOCK_ROWS, read_size)
    listed = results.files_by_chunk(reading, read_size)
    assert [
        r.row for c, f in zip(reading, listed, strict=True) if f for r in results.records(c, f)
    ] == rows
    for row in rows:
        assert row in [r.row for r in results.records(reading[row // read_size])]
    assert sorted(file.path for file in results.files()["s"]) == sorted(paths.values())


def test_finding_a_chunks_files_does_not_list_a_large_shards_other_blocks(results):
    every = chunks(5 * BLOCK_ROWS, BLOCK_ROWS // 2)
    for chunk in every:
        results.seal(chunk, [record(chunk.start)])
    seen, files = [], results.storage.files
    results.storage.files = lambda folder, keep: seen.extend(files(folder)) or files(folder, keep)

    assert [file.start for file in results.chunk_files(every[7])] == [every[7].start]
    assert len(seen) == 4
