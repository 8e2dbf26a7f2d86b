"""Every row is accounted for, and its caption is its own."""

import asyncio
import errno
import os
from pathlib import Path

import pytest

from caption_assets.errors import JobError, SourceError, StoreError
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.run import caption
from caption_assets.store.accounting import account, missing_rows
from caption_assets.store.table import entries
from tests.support.datasets import (
    added,
    asked,
    caption_missing,
    captioned,
    captioned_numbers,
    delete_caches,
    result_files,
    tally,
)
from tests.support.endpoint import error
from tests.support.pictures import painted, write_folder, write_parquet


def test_row_groups_that_straddle_chunks_take_one_request_a_row(endpoint):
    """CASES: Parquet with several row groups; a last chunk of fewer than ten rows."""
    source = write_parquet(Path("data.parquet"), range(1003), row_group_size=70)
    snapshot = captioned(source, endpoint, chunk_size=100)

    assert asked(endpoint) == list(range(1003))
    assert captioned_numbers(snapshot) == list(range(1003))
    assert [file.parent.name for file in result_files()] == ["sealed"] * 11

    endpoint.stop()
    assert caption_missing(snapshot) == []


def test_one_slow_row_holds_up_no_other_chunk_or_shard(endpoint):
    for shard in range(3):
        write_parquet(Path(f"data/{shard}.parquet"), range(shard * 100, shard * 100 + 100))

    async def answer_the_first_row_last(request):
        while request.numbers == [0] and endpoint.count < 300:
            await asyncio.sleep(0.01)

    endpoint.script = answer_the_first_row_last
    snapshot = captioned("data", endpoint, chunk_size=10, engine={"concurrency": 4})
    assert captioned_numbers(snapshot) == list(range(300))
    assert endpoint.peak <= 4


def test_bad_pictures_are_failed_rows_with_their_own_reasons(endpoint):
    folder = write_folder(Path("photos"), range(3))
    (folder / "empty.jpg").write_bytes(b"")
    (folder / "cut.jpg").write_bytes(painted(9, (640, 480))[:-900])
    (folder / "page.jpg").write_text("<!doctype html><title>Not found</title>")
    snapshot = captioned(folder, endpoint)

    assert tally(snapshot).reasons == {"empty_file": 1, "damaged_picture": 1, "not_a_picture": 1}
    assert asked(endpoint) == captioned_numbers(snapshot) == [0, 1, 2]


def test_a_limit_counts_across_shards_and_a_later_run_does_the_rest(endpoint):
    """CASES: a chunk that is over 90% done is finished."""
    write_parquet(Path("data/a.parquet"), range(20))
    write_parquet(Path("data/b.parquet"), range(20, 40))
    snapshot = captioned("data", endpoint, options={"limit": 39})
    assert asked(endpoint) == list(range(39))

    caption_missing(snapshot)
    assert asked(endpoint) == [39]


@pytest.mark.parametrize("damage", ["delete", "cut", "flip"])
def test_a_lost_file_makes_exactly_its_rows_missing(endpoint, damage):
    snapshot = captioned(write_parquet(Path("a.parquet"), range(30)), endpoint, chunk_size=10)
    assert tally(snapshot).missing == 0
    file = result_files()[1]
    data = file.read_bytes()
    if damage == "delete":
        file.unlink()
    else:
        file.write_bytes(data[:200] if damage == "cut" else data[:200] + b"\x55" + data[201:])
    missing = [row for _, rows in missing_rows(snapshot, account(snapshot)) for row in rows]
    assert missing == list(range(10, 20))

    delete_caches()
    endpoint.reset()
    caption_missing(snapshot)
    assert asked(endpoint) == missing
    assert captioned_numbers(snapshot) == list(range(30))
    assert len(result_files()) == 3


def test_a_fault_of_the_job_fails_no_row_and_keeps_what_was_finished(endpoint):
    snapshot = added(write_folder(Path("photos"), range(40)), endpoint, engine={"concurrency": 1})
    endpoint.script = lambda _: error(401) if endpoint.count > 20 else None
    with pytest.raises(JobError):
        caption_missing(snapshot)

    found = tally(snapshot)
    assert (found.captioned, found.failed, found.retryable) == (20, 0, {})


def test_a_full_disk_stops_the_run_with_its_cause_and_no_reply_is_paid_for_again(
    endpoint, monkeypatch
):
    snapshot = added(write_folder(Path("photos"), range(30)), endpoint, chunk_size=10)
    fsync = os.fsync

    def full_once_captioning(descriptor):
        if endpoint.count:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="Free some space"):
        patch.setattr(os, "fsync", full_once_captioning)
        caption_missing(snapshot)
    assert not list(Path("captions").rglob("*.tmp"))

    first = asked(endpoint)
    caption_missing(snapshot)
    assert captioned_numbers(snapshot) == list(range(30))
    assert len(set(first) & set(asked(endpoint))) <= 20


def test_a_shard_that_changes_underfoot_stops_the_run_and_mislabels_nothing(endpoint):
    write_parquet(Path("data/a.parquet"), range(10))
    write_parquet(Path("data/b.parquet"), range(10, 20))
    snapshot = added("data", endpoint)
    write_parquet(Path("data/b.parquet"), range(50, 70))

    with pytest.raises(SourceError, match=r"b\.parquet"):
        caption_missing(snapshot)
    assert captioned_numbers(snapshot) == list(range(10))


def test_a_row_that_stays_retryable_fails_for_good_in_the_third_run(endpoint):
    snapshot = added(write_folder(Path("photos"), range(3)), endpoint)
    Path("photos/00001.jpg").unlink()
    for _ in range(2):
        caption_missing(snapshot)
        assert (tally(snapshot).missing, tally(snapshot).retryable) == (1, {"file_changed": 1})
    caption_missing(snapshot)
    assert (tally(snapshot).missing, tally(snapshot).reasons) == (0, {"file_changed": 1})


def test_bad_first_replies_are_retried_and_one_that_never_mends_is_one_failed_row(endpoint):
    bad = ["the cat " * 60, "I'm sorry, but I can't help with that.", ""]
    tried = set()

    def badly_at_first(request):
        (number,) = request.numbers
        first = number not in tried
        tried.add(number)
        return bad[number % 3] if number == 4 or (first and number % 2) else None

    endpoint.script = badly_at_first
    snapshot = captioned(write_folder(Path("photos"), range(30)), endpoint)
    assert captioned_numbers(snapshot) == [n for n in range(30) if n != 4]
    assert tally(snapshot).reasons == {"refusal": 1}
    retried = {"retried_loop": 5, "retried_refusal": 5, "retried_empty": 5}
    assert tally(snapshot).flags == retried | {"blank_picture": 1}

    endpoint.script = None
    endpoint.reset()
    caption_missing(snapshot)
    assert asked(endpoint) == []
    caption_missing(snapshot, retry_failed=True)
    assert asked(endpoint) == [4]
    assert [e.record.generation for e in entries(snapshot) if e.record.row == 4] == [1]


def test_draining_finishes_what_is_in_flight_and_sends_no_more(endpoint):
    snapshot = added(write_folder(Path("photos"), range(200)), endpoint, engine={"concurrency": 4})
    options = Options("test")
    endpoint.seconds = 0.05
    endpoint.script = lambda _: options.drain.set() if endpoint.count >= 10 else None
    list(caption(snapshot, account(snapshot), options))

    assert captioned_numbers(snapshot) == asked(endpoint)
    assert tally(snapshot).missing > 0
