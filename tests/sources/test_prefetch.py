"""Fetching ahead of a reader, over a function that stands for the network."""

import random
import threading
from concurrent.futures import Future

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption_assets.errors import SourceError
from caption_assets.sources.trees import prefetch
from caption_assets.sources.trees.prefetch import Prefetcher
from tests.support.needs import eventually

DATA = random.Random(0).randbytes(10_000)
SPANS = st.lists(st.tuples(st.integers(0, 8000), st.integers(1, 2000)), max_size=6)


@pytest.fixture(autouse=True, scope="module")
def small_budget():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefetch, "MOST_BYTES", 800)
        patch.setattr(prefetch, "MOST_REQUESTS", 8)
        patch.setattr(prefetch, "REMOTE_GAP", 10)
        yield


class Remote:
    def __init__(self, before=lambda start: None):
        self.asked, self.before, self.cancelled = [], before, Future()
        self.file = Prefetcher(self.fetch, self.cancelled)

    def fetch(self, start, size):
        self.asked.append((start, size))
        self.before(start)
        return DATA[start : start + size]


@given(st.lists(st.tuples(SPANS, SPANS, st.integers(0, 8000)), max_size=3))
def test_a_read_gives_its_bytes_whatever_was_announced(steps):
    file = Remote().file
    for announced, reads, skip in steps:
        file.expect(announced)
        for start, size in [*reads, *announced]:
            assert file.read(start, size) == DATA[start : start + size]
        file.skip_to(skip)


def test_neighbours_share_a_request_in_whatever_order_they_are_read():
    remote = Remote()
    remote.file.expect([(0, 60), (65, 10), (75, 5), (500, 20)])
    for start, size in [(75, 5), (0, 8), (65, 10), (0, 60), (500, 20)]:
        remote.file.read(start, size)
    assert sorted(remote.asked) == [(0, 80), (500, 20)]


def test_requests_overlap_within_the_budget_and_fetch_each_byte_once():
    together = threading.Barrier(8, timeout=60)
    remote = Remote(lambda start: start < 800 and together.wait())
    remote.file.expect([(0, len(DATA))])
    for start in range(0, len(DATA), 50):
        remote.file.read(start, 50)
        assert max(at + size for at, size in remote.asked) <= start + 50 + 800
    assert sorted(remote.asked) == [(start, 100) for start in range(0, len(DATA), 100)]


def test_a_reader_that_needs_little_has_little_fetched():
    remote = Remote()
    remote.file.expect([(0, len(DATA))], needed=30)
    remote.file.read(0, 30)
    assert remote.asked == [(0, 100)]


def test_small_spans_beyond_the_budget_still_share_a_request():
    remote = Remote()
    remote.file.expect([(0, 5000), (5000, 10), (5010, 10)])
    for start, size in [(5000, 10), (5010, 10), (3050, 1)]:
        remote.file.read(start, size)
    assert [span for span in remote.asked if span[0] >= 800] == [(5000, 20), (3050, 1)]


def test_skipping_makes_room():
    remote = Remote()
    remote.file.expect([(0, len(DATA))])
    remote.file.read(0, 1)
    remote.file.skip_to(5000)
    remote.file.read(5000, 1)
    eventually(lambda: (5700, 100) in remote.asked)


def test_a_failure_waits_for_its_read_and_is_not_kept():
    faults = {200: SourceError("dropped")}

    def fail(start):
        if start in faults:
            raise faults.pop(start)

    file = Remote(fail).file
    file.expect([(0, 300)])
    assert file.read(0, 200) == DATA[:200]
    with pytest.raises(SourceError, match="dropped"):
        file.read(200, 100)
    assert file.read(200, 100) == DATA[200:300]


def test_cancelling_ends_the_wait_for_a_stalled_request():
    answered = threading.Event()
    remote = Remote(lambda _: (remote.cancelled.set_result(None), answered.wait()))
    for _ in range(2):
        with pytest.raises(SourceError, match="stopped"):
            remote.file.read(0, 1)
    answered.set()
    assert remote.asked == [(0, 1)]
