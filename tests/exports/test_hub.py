import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from caption_assets.exports import hub as uploading
from caption_assets.exports import hub_repo
from caption_assets.sources.trees import http
from tests.exports.helpers import edit, folder_of, number_said, table_of
from tests.support.cli import cli
from tests.support.datasets import captioned
from tests.support.hub import hub  # noqa: F401

REPO = "org/captions"
LOAD = """
import io, json, datasets
from tests.support.pictures import number_in
datasets.config.USE_PARQUET_EXPORT = False
rows = []
for row in datasets.load_dataset("org/captions", split="train"):
    row["image"].save(buffer := io.BytesIO(), "PNG")
    rows.append([number_in(buffer.getvalue()), row["caption"]])
print(json.dumps(rows))
"""


@pytest.fixture
def writer(hub, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HF_TOKEN", hub.token)
    monkeypatch.setattr(http, "PAUSES", (0, 0))
    return hub


@pytest.fixture
def snapshot(endpoint):
    table_of(list("abcd"), "data/test.parquet")
    table_of(list("ef"), "data/z.parquet", first=4)
    return captioned("data/*.parquet", endpoint, prompts=["Say ```<b>it</b>."])


def upload(*words, code=0):
    return cli(
        "export", "set", "--to", f"hf://datasets/{REPO}", "--shard-rows=2", *words, code=code
    )


def sent(server):
    """How many files were uploaded and commits tried, since the last time of asking."""
    paths = [request.path for request in server.requests if request.method == "PUT"]
    commits = sum("/commit/" in request.path for request in server.requests)
    server.requests.clear()
    return len(paths), commits


def data_files(server):
    return [path for path in server.files(REPO) if path.endswith(".parquet")]


def test_an_upload_is_private_has_a_card_and_loads_back(writer, snapshot, endpoint, tmp_path):
    upload("--pictures")
    assert sent(writer) == (3, 1)
    assert writer.repos[REPO].private
    card = writer.files(REPO)["README.md"].decode()
    for fact in ("model-written", "stand-in", "````yaml", "```<b>it</b>.", "| captioned | 6 |"):
        assert fact in card
    assert str(tmp_path) not in card

    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    loaded = subprocess.run([sys.executable, "-c", LOAD], env=env, capture_output=True, text=True)
    assert loaded.returncode == 0, loaded.stderr
    pairs = [(number, number_said(caption)) for number, caption in json.loads(loaded.stdout)]
    assert pairs == [(number, number) for number in range(6)]


def test_only_what_changed_is_sent_again(writer, snapshot):
    upload("--public")
    assert not writer.repos[REPO].private
    sent(writer)
    assert "0 of 3 files" in upload().err
    assert sent(writer) == (0, 0)
    edit(snapshot, 2, "Corrected.")
    upload()
    assert sent(writer) == (1, 1)
    upload("--where", "key < 'e'")
    assert sent(writer) == (0, 1)
    assert len(data_files(writer)) == 2


def test_a_rationed_commit_is_waited_for(writer, snapshot, monkeypatch):
    """CASES datasets#6257."""
    waits = []
    monkeypatch.setattr(http, "time", type("Clock", (), {"sleep": waits.append}))
    writer.fail("/commit/", 429, times=2, headers={"Retry-After": "7"})
    upload()
    assert waits == [7, 7]
    assert len(data_files(writer)) == 3
    assert sent(writer) == (3, 3)


@pytest.mark.parametrize(("when", "minutes"), [("43 minutes", 44), ("about 1 hour", 61)])
def test_the_hourly_limit_on_commits_is_waited_for(writer, snapshot, monkeypatch, when, minutes):
    waits = []
    monkeypatch.setattr(hub_repo, "time", type("Clock", (), {"sleep": waits.append}))
    limit = "You have exceeded the rate limit for repository commits (128 per hour)."
    writer.fail("/commit/", 429, says=f"{limit} You can retry this action in {when}.")
    assert f"Waiting {minutes} minutes" in upload().err
    assert waits == [minutes * 60]
    assert len(data_files(writer)) == 3


def test_a_full_account_is_not_told_to_log_in(writer, snapshot):
    writer.fail("/objects/batch", 403, says="Private repository storage limit reached")
    said = upload(code=1).err
    assert "out of storage" in said and "limit reached" in said and "login" not in said


def test_deletions_go_in_batches_too(writer, snapshot, monkeypatch):
    upload()
    monkeypatch.setattr(uploading, "FILES_IN_A_COMMIT", 1)
    writer.requests.clear()
    upload("--where", "key < 'c'")
    commits = [request.body for request in writer.requests if "/commit/" in request.path]
    assert [body.count(b"deletedFile") for body in commits] == [1, 1, 0]
    assert len(data_files(writer)) == 1


def test_a_stopped_upload_shows_nothing_and_resumes(writer, snapshot):
    writer.fail("/commit/", 429, times=3)
    assert "rate limit is still in force" in upload(code=1).err
    assert not data_files(writer)
    sent(writer)
    upload()
    assert sent(writer) == (0, 1)
    assert len(data_files(writer)) == 3


def test_a_large_upload_goes_in_batches_and_resumes_after_one(writer, snapshot, monkeypatch):
    monkeypatch.setattr(uploading, "FILES_IN_A_COMMIT", 2)
    commit = writer.commit

    def then_ration(repo, changes, *branch):
        if changes and len(writer.repos[repo].commits) == 1:
            writer.fail("/commit/", 429, times=3)
        return commit(repo, changes, *branch)

    monkeypatch.setattr(writer, "commit", then_ration)
    upload(code=1)
    assert len(data_files(writer)) == 2
    assert "1 of 3 files" in upload().err
    assert len(data_files(writer)) == 3


def test_a_persons_files_on_the_hub_are_kept(writer, snapshot):
    upload()
    writer.commit(REPO, {"README.md": b"Mine.", "LICENSE": b"Mine too."})
    assert "(1): README.md" in upload("--prefix", "k").err
    assert writer.files(REPO)["README.md"] == b"Mine."

    writer.commit(REPO, {data_files(writer)[0]: b"Mine."})
    before = writer.files(REPO)
    assert "is as it was" in upload().err
    assert writer.files(REPO) == before
    upload("--overwrite")
    assert b"Mine." not in writer.files(REPO).values()
    assert writer.files(REPO)["LICENSE"] == b"Mine too."


def test_a_hub_source_is_credited_and_never_overwritten(writer, endpoint):
    commit = writer.commit("org/source", {"a.jpg": (folder_of("a.jpg") / "a.jpg").read_bytes()})
    captioned("hf://datasets/org/source", endpoint)
    upload()
    assert f"source: org/source\nrevision: {commit}" in writer.files(REPO)["README.md"].decode()
    said = cli("export", "set", "--to", "hf://datasets/org/source", "--overwrite", code=2)
    assert "is the source" in said.err


def test_no_login_says_how_to_log_in(writer, snapshot, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")
    assert "hf auth login" in upload(code=1).err
