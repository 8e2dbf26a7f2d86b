"""Each kind of source, all the way to captions."""

import csv
import hashlib
import io
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.errors import JobError, SourceError
from caption_assets.sources.web import outages
from caption_assets.store.table import entries
from tests.support.cli import cli, exported, status
from tests.support.daemon import colours
from tests.support.datasets import (
    added,
    asked,
    caption_missing,
    captioned,
    captioned_numbers,
    delete_caches,
    tally,
)
from tests.support.endpoint import StandIn
from tests.support.hub import hub  # noqa: F401
from tests.support.pictures import painted, write_folder, write_parquet
from tests.support.web import PictureHost

ALLOW = {"allow_private_hosts": True}


@pytest.fixture
def host():
    with PictureHost() as started:
        yield started


def tar_of(numbers):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for number in numbers:
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(painted(number))
            tar.addfile(member, io.BytesIO(painted(number)))
    return buffer.getvalue()


def url_list(urls, name="urls.csv"):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([("link", "number"), *((u, n) for n, u in enumerate(urls))])
    return name


def test_five_forms_of_the_same_pictures_get_the_same_captions(endpoint, host, hub):  # noqa: F811
    numbers = range(12)
    Path("set.tar").write_bytes(tar_of(numbers))
    parquet = write_parquet(Path("set.parquet"), numbers, row_group_size=5)
    hub.commit("org/set", {"data/train-00000-of-00001.parquet": parquet.read_bytes()})
    sources = [write_folder(Path("photos"), numbers), parquet, "set.tar", "org/set"]
    expected = {
        hashlib.sha256(painted(n)).hexdigest(): [f"A picture of number {n}."] for n in numbers
    }

    for position, source in enumerate([*sources, url_list(map(host.url, numbers))]):
        snapshot = captioned(source, endpoint, f"set{position}", download=ALLOW)
        assert captioned_numbers(snapshot) == list(numbers)
        assert {e.record.pictures[0].sha256: e.captions for e in entries(snapshot)} == expected


def test_every_sample_format_is_captioned(endpoint, shared_data):
    found = tally(captioned(shared_data / "formats", endpoint))
    assert found.captioned == len(list((shared_data / "formats").iterdir()))


@pytest.mark.parametrize(
    ("path", "outcome"),
    [
        ("wds/cc12m-train-0000.tar", 32),
        ("wds/sample.tgz", 90),
        ("wds/compressed.tar", "picture"),
    ],
)
def test_sample_archives_need_no_flags(endpoint, shared_data, path, outcome):
    if isinstance(outcome, str):
        with pytest.raises(SourceError, match=outcome):
            added(shared_data / "shards" / path, endpoint)
    else:
        assert tally(captioned(shared_data / "shards" / path, endpoint)).captioned == outcome


def test_a_real_url_list_with_its_hosts_rewritten_is_captioned(endpoint, host, shared_data):
    table = pq.read_table(shared_data / "shards/parquet/img2dataset_test_1000.parquet")[:50]
    urls = pa.array(map(host.url, range(50)))
    pq.write_table(table.set_column(table.column_names.index("URL"), "URL", urls), "a.parquet")
    snapshot = captioned("a.parquet", endpoint, download=ALLOW)
    assert [(e.metadata["TEXT"], e.captions) for e in entries(snapshot)] == [
        (text, [f"A picture of number {n}."]) for n, text in enumerate(table["TEXT"].to_pylist())
    ]


def test_remote_archives_are_counted_as_the_run_reaches_them(endpoint, hub):  # noqa: F811
    hub.commit("org/wds", {f"train-{n}.tar": tar_of(range(n * 5, n * 5 + 5)) for n in range(6)})
    cli("add", "org/wds", "--name", "set", "--endpoint", endpoint.url, "--chunk-size", 3)
    assert status("set")["uncounted_shards"] == 6
    cli("status", "set", code=1)

    cli("run", "set")
    assert asked(endpoint) == list(range(30))
    assert colours() == ["green"] * 12
    hub.requests.clear()
    cli("run", "set")
    assert hub.bytes_served() == 0


def test_dead_urls_are_normal_and_a_live_one_is_never_downloaded_twice(endpoint, host):
    """CASES img2dataset#242."""
    dead = [host.not_found_url, host.opted_out_url, host.html_url, host.refused_url]
    urls = [dead[n // 5 % 4](n) if n % 5 == 0 else host.url(n) for n in range(100)]
    snapshot = captioned(url_list(urls), endpoint, download=ALLOW)
    assert tally(snapshot).missing == 0
    assert tally(snapshot).reasons == dict.fromkeys(
        ["not_found", "opted_out", "not_a_picture", "connection_refused"], 5
    )

    Path("again.txt").write_text("\n".join(url for n, url in enumerate(urls) if n % 5))
    delete_caches()
    host.stop()
    assert tally(captioned("again.txt", endpoint)).captioned == len(asked(endpoint)) == 80


def test_private_hosts_are_refused_until_they_are_allowed(endpoint, host):
    source = url_list(map(host.url, range(3)))
    outcome = cli("run", source, "--endpoint", endpoint.url, code=1)
    assert "--allow-private-hosts" in outcome.text
    assert (status("urls")["reasons"], host.requests) == ({"private_host": 3}, [])

    cli("run", source, "--allow-private-hosts")
    assert status("urls")["captioned"] == 3

    url_list(map(host.url, range(4)))
    cli("run", source, "--no-allow-private-hosts", code=None)
    assert (status("urls")["reasons"], len(host.requests)) == ({"private_host": 1}, 3)


def test_a_network_that_goes_down_marks_no_row_dead(endpoint, host, monkeypatch):
    """CASES img2dataset#452."""
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 1)
    source = url_list(map(host.url, range(40)))
    snapshot = captioned(source, endpoint, download=ALLOW, options={"limit": 10})
    host.stop()
    with pytest.raises(JobError):
        caption_missing(snapshot)
    assert (tally(snapshot).failed, tally(snapshot).retryable) == (0, {})

    host.start()
    caption_missing(snapshot)
    assert captioned_numbers(snapshot) == list(range(40))


def test_paired_folders_go_in_one_request(endpoint):
    for folder, number in (("before", 1), ("after", 2)):
        Path("edits", folder).mkdir(parents=True)
        Path("edits", folder, "x.jpg").write_bytes(painted(number))
    columns = ["--image-column", "before", "--image-column", "after"]
    cli("run", "edits", "--endpoint", endpoint.url, *columns)
    assert [row["captions"] for row in exported("edits")] == [["A picture of number 1 and 2."]]


def test_with_one_of_two_endpoints_killed_no_row_fails(endpoint):
    with StandIn(seconds=0.02) as doomed:
        doomed.script = lambda _: doomed.stop() if doomed.count > 30 else None
        endpoint.seconds = 0.02
        engine = {"endpoints": [endpoint.url, doomed.url], "concurrency": 8}
        snapshot = captioned(write_parquet(Path("a.parquet"), range(300)), endpoint, engine=engine)
    assert captioned_numbers(snapshot) == list(range(300))
    served = {entry.record.outputs[0].endpoint for entry in entries(snapshot)}
    assert served == set(engine["endpoints"])
