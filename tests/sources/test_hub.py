"""The real Hub client against a Hub on loopback, whose files also serve as a plain web server's."""

import io
import os
import random
import ssl
import subprocess
import sys
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import trustme

from caption_assets.errors import SourceError
from caption_assets.sources.discovery import source_version
from caption_assets.sources.trees import http, open_tree
from tests.sources.reading import (
    Source,
    content,
    numbers_of,
    parquet_of,
    table_bytes,
    tar_bytes,
    tar_of,
)
from tests.support.hub import Hub
from tests.support.hub import hub as hub
from tests.support.pictures import painted
from tests.support.web import PictureHost

REPO = "org/cats"
CARD = """---
configs:
- config_name: small
  data_files: small/*.parquet
- config_name: large
  data_files:
  - split: train
    path: [large/a-*, large/b-*]
  - split: holdout
    path: ./large/c-*
---
# Cats
"""


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=asked.append))
    return asked


@pytest.fixture
def commit(hub):
    return lambda files, **to: hub.commit(REPO, {p: content(v) for p, v in files.items()}, **to)


def heavy_picture(number):
    return painted(number) + random.Random(number).randbytes(20_000)


def test_a_listing_is_pinned_paged_and_reused_across_commits(hub, commit):
    hub.page_size = 2
    first = commit({f"data/train-{n:05}-of-00005.parquet": parquet_of([n]) for n in range(5)})
    source = Source(REPO)
    assert source.numbers() == [0, 1, 2, 3, 4]
    old = source.listing
    assert (old.root, old.revision) == (f"hf://datasets/{REPO}@{first}", first)

    second = commit({old.shards[0].path: parquet_of([9])})
    assert numbers_of(next(source.open(old.shards[0]).read([0]))) == [0]
    hub.requests.clear()
    assert (source_version(source.settings), len(hub.requests)) == (second, 1)
    assert source.list().shards[1:] == old.shards[1:]
    fetched = {r.path.partition(f"{second}/")[2] for r in hub.requests if "/resolve/" in r.path}
    assert fetched == {old.shards[0].path}
    assert Source(REPO, revision=first).numbers()[0] == 0


def test_a_branch_a_folder_a_file_or_a_pattern(commit):
    commit({"a/0.tar": tar_of([0]), "a/1.tar": tar_of([1]), "b/2.tar": tar_of([2])})
    commit({"b/2.tar": tar_of([7])}, branch="refs/pr/1")
    for rest, numbers in [
        ("/a", [0, 1]),
        ("/a/1.tar", [1]),
        ("/*/{1,2}.tar", [1, 2]),
        ("@refs/pr/1/b", [7]),
    ]:
        assert Source(f"hf://datasets/{REPO}{rest}").numbers() == numbers
    with pytest.raises(SourceError, match="Found no files"):
        Source(f"hf://datasets/{REPO}/c").list()


def test_the_card_names_subsets_and_splits(commit):
    paths = ["small/x", "large/a-0", "large/b-0", "large/c-0"]
    commit({"README.md": CARD} | {f"{p}.parquet": parquet_of([n]) for n, p in enumerate(paths)})
    assert Source(REPO, subset="small").numbers() == [0]
    assert Source(REPO, subset="Large", split="train").numbers() == [1, 2]
    assert Source(REPO, subset="large", split="holdout").numbers() == [3]
    for options, message in [
        ({}, "several subsets: small, large. Choose one with --subset"),
        ({"subset": "large"}, "several splits: train, holdout. Choose one with --split"),
        ({"subset": "tiny"}, "no subset 'tiny'. Its subsets: small, large"),
        ({"subset": "small", "split": "test"}, "no split 'test'. Its splits: train"),
    ]:
        with pytest.raises(SourceError, match=message):
            Source(REPO, **options).list()


def test_a_repo_that_gains_a_split_stays_on_its_own(commit):
    commit({"train/a.jpg": 1, "teaser.png": 9})
    source = Source(REPO)
    assert source.numbers() == [1]
    commit({"val/b.jpg": 2})
    assert source.numbers() == [1]
    assert Source(REPO, split="val").numbers() == [2]
    with pytest.raises(SourceError, match="several splits: train, validation"):
        Source(REPO).list()


def test_an_image_folder(hub, commit):
    """datasets#5021: names such as test_1.jpg are not splits."""
    commit({"test_1.jpg": 1, "train #2.jpg": 2, "metadata.csv": "file_name,text\ntest_1.jpg,one"})
    source = Source(REPO)
    assert source.numbers() == [1, 2]
    assert {request.status for request in hub.requests} == {200, 206}
    commit({"train #2.txt": "two"})
    metadata = [row.metadata for row in source.rows()]
    assert metadata == [{"text": "one", "txt": None}, {"txt": "two"}]


def test_a_table_names_files_of_its_own_repo_only(commit):
    cells = ["a.jpg", "images/b.jpg", "../../../other/repo/c.jpg", "/etc/c.jpg", "c.jpg"]
    commit({"data/t.parquet": table_bytes({"path": cells}), "data/a.jpg": 1, "images/b.jpg": 2})
    refused = "path_not_allowed"
    assert Source(REPO).outcomes() == [1, 2, refused, refused, "file_not_found"]


def test_one_chunk_of_parquet_fetches_little_more_than_its_row_groups(hub, commit):
    data = table_bytes({"image": [heavy_picture(n) for n in range(400)]}, row_group_size=25)
    commit({"a.parquet": data})
    source = Source(REPO)
    (shard,) = source.list().shards
    assert (shard.rows, hub.bytes_served() < len(data) / 10) == (400, True)
    hub.requests.clear()
    rows = source.open(shard).read(range(200, 250))
    assert [numbers_of(row)[0] for row in rows] == list(range(200, 250))
    groups = map(pq.read_metadata(io.BytesIO(data)).row_group, (8, 9))
    assert 0 < hub.bytes_served() <= 1.5 * sum(g.column(0).total_compressed_size for g in groups)


def test_a_remote_tar_is_counted_later_and_then_read_by_range(hub, commit):
    data = tar_bytes({f"{n}.jpg": heavy_picture(n) for n in range(200)})
    commit({f"{n}.tar": data for n in range(12)})
    source = Source(REPO)
    shards = source.list().shards
    assert {shard.rows for shard in shards} == {None}
    assert hub.bytes_served() < 2 * len(data)
    counted = source.count(shards[-1])
    assert (counted.id, counted.rows) == (shards[-1].id, 200)
    hub.requests.clear()
    rows = source.open(counted).read(range(100, 150))
    assert [numbers_of(row)[0] for row in rows] == list(range(100, 150))
    assert hub.bytes_served() < 1.1 * len(data) / 4
    assert len(hub.requests) == 1


def test_rate_limits_and_faults_are_waited_out(hub, commit, pauses):
    commit({"a.parquet": parquet_of([1, 2])})
    hub.fail(f"/api/datasets/{REPO}", 429, headers={"Retry-After": "17"})
    hub.fail("/tree/", 502, headers={"Retry-After": "0"})
    hub.fail("/resolve/", 429, headers={"RateLimit": '"api";r=9;t=7, "resolvers"; r=0; t=41'})
    hub.fail("/resolve/", 503)
    hub.fail("/resolve/", "cut", times=2)  # The first is a HEAD, which has no body to cut.
    assert Source(REPO).numbers() == [1, 2]
    assert (pauses[:2], len(pauses)) == ([17, 41], 4)


def test_a_hub_that_stays_down_is_no_rows_fault(hub, commit):
    commit({"a.jpg": 1})
    (row,) = Source(REPO).rows()
    hub.fail("/", 503, times=100)
    for act in (row.pictures[0].load, Source(REPO).list):
        with pytest.raises(SourceError, match="503 Service Unavailable"):
            act()


def test_absent_private_and_gated_repos_say_what_to_do(hub, commit, monkeypatch):
    with pytest.raises(SourceError, match="org/cats is neither a folder here nor a dataset"):
        Source(REPO).list()
    commit({"a.parquet": parquet_of([1])})
    with pytest.raises(SourceError, match="no branch, tag or commit v9"):
        Source(REPO, revision="v9").list()
    for kind in ("gated", "private"):
        setattr(hub.repos[REPO], kind, True)
        with pytest.raises(SourceError, match=f"is {kind}.*hf auth login"):
            Source(REPO).list()
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert Source(REPO).numbers() == [1]


def test_the_token_does_not_follow_a_file_to_the_cdn(hub, commit, monkeypatch):
    commit({"a.parquet": parquet_of([1, 2])})
    hub.repos[REPO].private = True
    monkeypatch.setenv("HF_TOKEN", hub.token)
    with Hub() as cdn:
        cdn.commit(REPO, hub.files(REPO))
        hub.cdn = cdn.url
        assert Source(REPO).numbers() == [1, 2]
        assert {(r.status, r.headers["Authorization"]) for r in cdn.requests} == {(206, None)}

        cdn.fail("/", 400, times=2, says="Signature=signed is wrong")
        with pytest.raises(SourceError) as caught:
            Source(REPO).numbers()
        assert "signed" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "headers", "told"),
    [
        (402, {"X-Error-Code": "EgressLimitReached"}, "allowance of downloads"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "has disabled"),
        (403, {}, "Check your token"),
    ],
)
def test_a_refusal_gives_the_hubs_own_reason(hub, commit, status, headers, told):
    commit({"a.parquet": parquet_of([1])})
    hub.fail("/resolve/", status, times=2, headers=headers, says="See your settings.")
    with pytest.raises(SourceError, match=f"{told}.*It says.*See your settings"):
        Source(REPO).numbers()


def test_a_stalled_look_up_of_one_file_ends(hub, commit, monkeypatch):
    commit({"a.parquet": parquet_of([1])})
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.01)
    with hub.stalled(), pytest.raises(SourceError, match="timed out"):
        open_tree(f"hf://datasets/{REPO}").stat("a.parquet")


def test_a_server_that_ignores_range(hub, commit, monkeypatch):
    commit({"a.parquet": table_bytes({"image": [heavy_picture(n) for n in range(9)]})})
    hub.ignore_range = True
    assert Source(REPO).numbers() == list(range(9))
    assert sum("/resolve/" in r.path and r.method == "GET" for r in hub.requests) == 2
    monkeypatch.setattr(http, "MAX_UNRANGED_BYTES", 1000)
    with pytest.raises(SourceError, match="ignores Range"):
        Source(REPO).list()


@pytest.mark.parametrize("ignore_range", [False, True])
def test_files_on_a_plain_web_server(hub, commit, monkeypatch, ignore_range):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.ignore_range = ignore_range
    commit({"s 0.tgz": tar_of([0], "gz"), "s 1.tgz": tar_of([1], "gz"), "a.jpg": 5})
    folder = f"{hub.url}/datasets/{REPO}/resolve/main"
    source = Source(folder + "/s%20{0..1}.tgz?download=true")
    assert source.numbers() == [0, 1]
    assert Source(f"{folder}/a.jpg").numbers() == [5]
    assert not any("Authorization" in request.headers for request in hub.requests)
    commit({"s 0.tgz": tar_of([8], "gz")})
    with pytest.raises(SourceError, match="has changed"):
        source.open(source.listing.shards[0])
    with pytest.raises(SourceError, match="is not a file"):
        Source(f"{folder}/absent.tar").list()


UPLOAD_AND_LOAD = """
import sys, datasets
datasets.config.USE_PARQUET_EXPORT = False
rows = datasets.Dataset.from_dict({"image": [sys.stdin.buffer.read()], "n": [7]})
rows.push_to_hub("org/cats", "small", split="extra")
print(datasets.load_dataset("org/cats", "small", split="extra")["n"][0])
"""


def test_what_datasets_pushes_is_read_with_no_flags(hub):
    env = {**os.environ, **hub.env, "HF_TOKEN": hub.token}
    command = [sys.executable, "-c", UPLOAD_AND_LOAD]
    assert subprocess.check_output(command, env=env, input=painted(7)).strip() == b"7"
    assert Source(REPO).numbers() == [7]


def test_an_untrusted_certificate_is_not_retried_and_the_remedy_is_named(pauses):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with PictureHost(tls=context) as host, pytest.raises(SourceError, match="SSL_CERT_FILE"):
        Source(f"{host.url(0)}.tar").list()
    assert pauses == []
