"""What a run asks of a remote source: how many requests, how many bytes, and how many at once."""

import asyncio
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import fsspec
import httpx2
import huggingface_hub
import pytest
from aiohttp import web

import caption_assets as ca
from caption_assets.errors import CaptionAssetsError, SourceError
from caption_assets.intake import counting
from caption_assets.sources import downloads
from caption_assets.sources.trees import prefetch
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries
from tests.sources.reading import Source, numbers_of, table_bytes, tar_bytes, write, zip_bytes
from tests.support.cli import cli
from tests.support.datasets import added, asked, caption_missing, captioned_numbers
from tests.support.far import FarHost
from tests.support.hub import hub as hub
from tests.support.needs import eventually
from tests.support.pictures import painted

ROWS, PICTURE_BYTES, REPO = 40, 30_000, "org/far"


def heavy(number):
    return painted(number) + random.Random(number).randbytes(PICTURE_BYTES)


def members(numbers):
    return {f"{number}.jpg": heavy(number) for number in numbers}


def parquet(numbers, row_group_size=10, **options):
    columns = {"image": list(map(heavy, numbers)), "number": numbers}
    columns |= {f"note_{n}": ["a note"] * len(numbers) for n in range(10)}
    return table_bytes(columns, row_group_size=row_group_size, **options)


FORMS = {
    "parquet": parquet,
    "tar": lambda numbers: tar_bytes(members(numbers)),
    "tgz": lambda numbers: tar_bytes(members(numbers), "gz"),
    "zip": lambda numbers: zip_bytes(members(numbers)),
}


@pytest.fixture
def far(tmp_path, monkeypatch):
    """Pieces are as small against these shards as they are against real ones."""
    monkeypatch.setattr(prefetch, "MOST_BYTES", prefetch.MOST_REQUESTS * 400_000)
    monkeypatch.setattr(prefetch, "REMOTE_GAP", 10_000)
    (folder := tmp_path / "far").mkdir()
    with FarHost(folder) as host:
        host.point_clients_here(monkeypatch)
        yield host


def shards(far, form, count=3):
    for n in range(count):
        write(far.folder, {f"{n}.{form}": FORMS[form](list(range(n * ROWS, (n + 1) * ROWS)))})
    return f"{far.url}/{{0..{count - 1}}}.{form}"


def listed(source, far, endpoint, **settings):
    snapshot = added(source, endpoint, **settings)
    far.requests.clear()
    return snapshot


def share_fetched(far):
    return far.bytes_served() / sum(path.stat().st_size for path in far.folder.iterdir())


def on_the_hub(far, hub):
    hub.commit(REPO, {path.name: path.read_bytes() for path in far.folder.iterdir()})
    hub.cdn = far.url
    return REPO


def resolves(hub):
    return Counter(r.path.rpartition("/")[2] for r in hub.requests if "/resolve/" in r.path)


@pytest.mark.parametrize("route", ["http", "s3"])
@pytest.mark.parametrize("form", FORMS)
def test_each_byte_is_fetched_once(far, endpoint, form, route):
    url = shards(far, form)
    snapshot = listed(url if route == "http" else "s3://far", far, endpoint, chunk_size=15)
    caption_missing(snapshot)
    assert captioned_numbers(Snapshot(snapshot.dataset)) == list(range(3 * ROWS))
    assert share_fetched(far) < 1.01
    if form == "parquet":  # Two for the footer, and one for each row group of twelve columns.
        assert len(far.requests) == 3 * (2 + 4)


def test_row_groups_and_shards_are_fetched_at_the_same_time(far, endpoint):
    snapshot = listed(shards(far, "parquet"), far, endpoint)
    waiting, all_here = [], asyncio.Event()

    async def hold_row_groups(request):
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        # The first shard is let through, since a run looks ahead once it has begun.
        if last - first > PICTURE_BYTES and request.name != "0.parquet":
            waiting.append(request.name)
            if len(waiting) == 8:
                all_here.set()
            await asyncio.wait_for(all_here.wait(), 60)

    far.script = hold_row_groups
    caption_missing(snapshot)
    assert Counter(waiting) == {"1.parquet": 4, "2.parquet": 4}


def test_a_tar_is_captioned_to_its_end_while_the_next_is_still_being_fetched(far, endpoint):
    snapshot = listed(shards(far, "tar", 2), far, endpoint)
    asked_meanwhile = []

    async def hold_the_second(request):
        if request.name == "1.tar" and not asked_meanwhile:
            with suppress(TimeoutError):
                async with asyncio.timeout(30):
                    while endpoint.count < ROWS:
                        await asyncio.sleep(0.02)
            asked_meanwhile.append(endpoint.count)

    far.script = hold_the_second
    caption_missing(snapshot)
    assert asked_meanwhile[0] == ROWS
    assert captioned_numbers(Snapshot(snapshot.dataset)) == list(range(2 * ROWS))


@pytest.mark.parametrize(
    "budget, ahead", [(ROWS * PICTURE_BYTES, 1), (4 * ROWS * PICTURE_BYTES, 2)]
)
def test_only_small_tars_are_counted_two_ahead(far, endpoint, monkeypatch, budget, ahead):
    monkeypatch.setattr(prefetch, "MOST_BYTES", budget)
    snapshot = listed(shards(far, "tar", 4), far, endpoint)
    submitted = []
    pool = SimpleNamespace(submit=lambda *call: submitted.append(call), shutdown=lambda **_: None)
    monkeypatch.setattr(counting, "background_threads", lambda *_: pool)
    next(counting.counted_chunks(snapshot, snapshot.uncounted()))
    assert [call[2].path for call in submitted] == ["1.tar", "2.tar"][:ahead]


@pytest.mark.parametrize("form", ["parquet", "tar", "zip"])
def test_a_limit_and_the_last_rows_fetch_only_their_part(far, endpoint, form):
    snapshot = listed(shards(far, form), far, endpoint)
    caption_missing(snapshot, limit=2)
    # A tar has no rows until it has been read through.
    assert {request.name for request in far.requests} == {f"0.{form}"}
    assert share_fetched(far) < (0.34 if form == "tar" else 0.1)
    caption_missing(snapshot, limit=3 * ROWS - 4)
    asked(endpoint)
    far.requests.clear()
    caption_missing(snapshot)
    assert asked(endpoint) == [3 * ROWS - 2, 3 * ROWS - 1]
    assert share_fetched(far) < (0.1 if form == "parquet" else 0.02)


def test_a_large_row_group_is_fetched_only_as_far_as_it_is_needed(far, endpoint):
    small_pages = {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 100_000}
    write(far.folder, {"0.parquet": parquet(list(range(400)), 400, **small_pages)})
    snapshot = listed(f"{far.url}/0.parquet", far, endpoint, chunk_size=100)
    caption_missing(snapshot, limit=2)
    assert share_fetched(far) < 0.25
    far.requests.clear()
    caption_missing(snapshot)
    assert captioned_numbers(snapshot) == list(range(400))
    assert share_fetched(far) < 1.01


def test_a_tar_with_no_room_for_a_copy_is_fetched_again(far, endpoint, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_COPIED_BYTES", 1000)
    snapshot = listed(shards(far, "tar"), far, endpoint)
    caption_missing(snapshot)
    assert captioned_numbers(snapshot) == list(range(3 * ROWS))
    assert 1.9 < share_fetched(far) <= 2


@pytest.mark.parametrize("route", ["http", "s3"])
@pytest.mark.parametrize("form", ["parquet", "tar"])
def test_a_shard_that_changes_while_it_is_read_ahead_costs_no_earlier_row(
    far, endpoint, form, route
):
    url = shards(far, form)
    snapshot = listed(url if route == "http" else "s3://far", far, endpoint)

    async def replace_the_second(request):
        if sum(r.name == f"1.{form}" for r in far.requests) >= 3:
            far.script = None
            write(far.folder, {"new": FORMS[form](list(range(500, 500 + ROWS)))})
            (far.folder / "new").replace(far.folder / f"1.{form}")

    far.script = replace_the_second
    with pytest.raises(SourceError, match=rf"1\.{form} has changed"):
        caption_missing(snapshot)
    assert asked(endpoint) == list(range(ROWS))


@pytest.mark.parametrize("form", ["parquet", "tar"])
def test_the_hub_is_asked_once_where_a_shard_is(far, hub, endpoint, form):
    shards(far, form)
    caption_missing(added(on_the_hub(far, hub), endpoint, chunk_size=15))
    assert asked(endpoint) == list(range(3 * ROWS))
    assert resolves(hub) == {f"{n}.{form}": 1 for n in range(3)}
    assert not any("Range" in request.headers for request in hub.requests)


def test_an_address_that_has_expired_is_asked_for_again(far, hub):
    shards(far, "parquet", 1)
    source = Source(on_the_hub(far, hub))
    reader = source.open(source.list().shards[0])

    async def refuse_the_old_address(_request):
        return web.Response(status=403) if resolves(hub)["0.parquet"] == 1 else None

    far.script = refuse_the_old_address
    assert [numbers_of(row)[0] for row in reader.read(range(ROWS))] == list(range(ROWS))
    assert resolves(hub) == {"0.parquet": 2}


ODD_NAMES = ["a b.jpg", "a%20b.jpg", "b+c.jpg", "d#e?f=g.jpg", "é[1]~*.jpg"]


def private_on_the_hub(far, hub, monkeypatch, form):
    """A source of ROWS pictures, as one Parquet file or as loose files."""
    if form == "parquet":
        shards(far, form, 1)
    else:
        names = [*ODD_NAMES, *(f"{n}.jpg" for n in range(len(ODD_NAMES), ROWS))]
        # Of one size, so that only its pixels tell a picture from another.
        write(far.folder, {name: painted(n).ljust(PICTURE_BYTES) for n, name in enumerate(names)})
    on_the_hub(far, hub)
    hub.repos[REPO].private = True
    monkeypatch.setenv("HF_TOKEN", hub.token)
    return Source(REPO)


@pytest.mark.parametrize("form", ["parquet", "loose"])
def test_the_native_client_reads_the_hub_and_keeps_the_token_from_its_cdn(
    far, hub, monkeypatch, form
):
    source = private_on_the_hub(far, hub, monkeypatch, form)
    assert sorted(source.numbers()) == list(range(ROWS))
    assert not any("Authorization" in request.headers for request in far.requests)
    native = [request for request in far.requests if "X-Amzn-Trace-Id" not in request.headers]
    assert len(native) >= (ROWS - len(ODD_NAMES) if form == "loose" else 4)


@pytest.mark.parametrize("form", ["parquet", "loose"])
def test_a_users_own_client_for_the_hub_sends_every_request(far, hub, monkeypatch, request, form):
    usual = huggingface_hub.utils._http.default_client_factory
    request.addfinalizer(lambda: huggingface_hub.set_client_factory(usual))
    huggingface_hub.set_client_factory(lambda: httpx2.Client(headers={"X-Own": "yes"}))
    source = private_on_the_hub(far, hub, monkeypatch, form)
    assert sorted(source.numbers()) == list(range(ROWS))
    assert all("X-Own" in one.headers for one in [*hub.requests, *far.requests])


def test_a_loose_picture_is_not_fetched_while_the_hub_is_set_offline(far, hub, monkeypatch):
    source = private_on_the_hub(far, hub, monkeypatch, "loose")
    row = next(source.open(source.list().shards[0]).read([0]))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CaptionAssetsError, match="offline"):
        row.pictures[0].load()
    assert far.requests == []


def test_a_web_shard_that_is_replaced_by_one_of_the_same_size_is_not_read(far):
    source = Source(shards(far, "parquet", 1))
    reader = source.open(source.list().shards[0])
    assert numbers_of(next(reader.read([0]))) == [0]
    (path := far.folder / "0.parquet").write_bytes(path.read_bytes())
    with pytest.raises(SourceError, match="has changed"):
        list(reader.read([ROWS - 1]))


def test_a_loose_picture_in_a_bucket_takes_one_request(far, endpoint):
    write(far.folder, {f"{n}.jpg": n for n in range(ROWS)})
    snapshot = listed("s3://far", far, endpoint)
    write(far.folder, {"1.txt": "A cat.", "2.txt": "", "3.jpg": 99})
    caption_missing(snapshot)
    by_key = {entry.record.key: entry for entry in entries(snapshot)}
    assert [by_key[f"{n}.jpg"].metadata.get("txt") for n in range(3)] == [None, "A cat.", ""]
    assert by_key["3.jpg"].record.reason == "file_changed"
    requests = Counter(request.name for request in far.requests)
    assert {name for name, count in requests.items() if count > 1} == {"2.txt", "3.jpg"}
    assert len(requests) == ROWS + 3


@pytest.mark.parametrize("source", ["s3://far", "s3://far/*.jpg"])
@pytest.mark.parametrize("run", [lambda: cli("run", "set"), lambda: ca.caption("set")])
def test_a_run_that_has_listed_a_bucket_does_not_list_it_again(far, endpoint, source, run):
    write(far.folder, {"0.jpg": 0, "1.jpg": 1})
    snapshot = listed(source, far, endpoint)
    write(far.folder, {"1.txt": "A cat."})
    run()
    assert [entry.metadata["txt"] for entry in entries(snapshot)] == [None, "A cat."]
    assert sorted(request.name for request in far.requests) == ["", "0.jpg", "1.jpg", "1.txt"]


def test_sidecars_are_found_where_the_native_client_cannot_list(far, endpoint):
    write(far.folder, {"0.jpg": 0, "0.txt": "A cat."})
    snapshot, refused = listed("s3://far", far, endpoint), []

    async def refuse_its_listing(request):
        if not request.name and "botocore" not in request.headers["User-Agent"].lower():
            refused.append(request)
            return web.Response(status=400)
        return None

    far.script = refuse_its_listing
    caption_missing(snapshot)
    assert refused
    assert [entry.metadata["txt"] for entry in entries(snapshot)] == ["A cat."]


def test_a_public_bucket_is_sent_no_signature(far, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    write(far.folder, {f"{n}.jpg": n for n in range(3)})
    assert Source("s3://far").numbers() == [0, 1, 2]
    assert not any("Authorization" in request.headers for request in far.requests)
    agents = {r.headers["User-Agent"] for r in far.requests if r.name.endswith(".jpg")}
    assert "botocore" not in agents.pop().lower() and not agents


@pytest.mark.skipif(sys.platform == "win32", reason="It sends SIGINT.")
@pytest.mark.parametrize("form", ["parquet", "tar", "jpg"])
def test_ctrl_c_does_not_wait_for_a_stalled_source(far, endpoint, form):
    if form == "jpg":
        write(far.folder, members(range(ROWS)))
    listed("s3://far" if form == "jpg" else shards(far, form), far, endpoint)
    stalled = threading.Event()

    async def stall_the_second(request):
        if request.name == f"1.{form}":
            stalled.set()
            await asyncio.Event().wait()

    far.script = stall_the_second
    code = (
        "from caption_assets import api; from tests.support.datasets import caption_missing;"
        "from caption_assets.sources.trees import http; http.TIMEOUT_SECONDS = None;"
        "caption_missing(api.load('set').snapshot)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        try:
            eventually(lambda: stalled.is_set() or process.poll() is not None)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
