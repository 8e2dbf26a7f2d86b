"""`doctor`, against servers on loopback."""

import os
import re
import sys
from pathlib import Path

import pytest

from caption_assets.steps.judges import match
from tests.support.cli import cli, finish, start
from tests.support.datasets import added
from tests.support.endpoint import StandIn
from tests.support.hub import hub  # noqa: F401
from tests.support.needs import free_port
from tests.support.pictures import write_folder
from tests.support.vllm import fake_vllm  # noqa: F401
from tests.video.clips import write_clip

pytestmark = pytest.mark.usefixtures("hub")


def findings(*words, code):
    """Each subject's level and text."""
    lines = re.sub(r"\n +", " ", cli("doctor", *words, code=code).out).splitlines()[:-1]
    found = {}
    for line in lines:
        found.setdefault(line[8:21].strip(), []).append(f"{line[:8].strip()}: {line[21:]}")
    return {subject: "\n".join(texts) for subject, texts in found.items()}


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def photos():
    return write_folder(Path("photos"), [1])


def test_an_empty_folder_has_no_problem_and_stays_empty(hub):  # noqa: F811
    said = finish(start("doctor"))
    assert all(word in said for word in ("GPU", "vllm", "endpoint", "Hub", "store", "Dagster home"))
    assert everything() == {}
    assert hub.requests == []


def test_a_sound_set_up_is_only_read(photos, endpoint, hub, monkeypatch):  # noqa: F811
    cli("add", photos, "--endpoint", endpoint.url, "--model", endpoint.model)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    before = everything()
    found = findings(code=0)
    assert found["endpoint"] == f"ok: {endpoint.url} serves stand-in."
    assert found["Hub"] == "ok: Logged in as tester."
    assert f"DAGSTER_HOME={Path('dagster_home').absolute()}" in found["Dagster home"]
    assert (everything(), endpoint.count) == (before, 0)


def test_a_missing_engine_is_a_problem_only_for_a_dataset_that_needs_it(
    photos,
    endpoint,
    fake_vllm,  # noqa: F811
    monkeypatch,
):
    added(photos, endpoint, "remote")
    added(photos, endpoint, "local", engine={"kind": "vllm"})
    found = findings(code=0)
    assert found["GPU"] == "ok: 1 visible: 80 GiB."
    assert found["vllm engine"].startswith("ok")
    assert fake_vllm.starts == []

    monkeypatch.delenv("CAPTION_ASSETS_VLLM")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "executable", os.path.abspath("python"))
    assert re.match(r"problem.*local.*pip install.*\[vllm\]", findings(code=1)["vllm engine"])
    assert findings("remote", code=0)["vllm engine"].startswith("note")


def test_a_match_stage_needs_torch_whatever_the_engine(photos, endpoint, monkeypatch):
    monkeypatch.setattr(match, "NEEDS", ())  # So that the dataset can be added without torch.
    added(photos, endpoint, "scored", check=True)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert re.match(r"problem.*scored.*pip install.*\[cpu\]", findings(code=1)["cpu engine"])


def test_pyav_is_needed_only_for_clips(photos, endpoint, monkeypatch):
    write_clip("clips/a.mp4", 1)
    added(photos, endpoint, "stills")
    added("clips", endpoint, "moving")
    assert findings(code=0)["video"].startswith("ok")
    monkeypatch.setitem(sys.modules, "av", None)
    assert re.match(r"problem.*PyAV.*moving.*pip install.*\[video\]", findings(code=1)["video"])
    assert findings("stills", code=0)["video"].startswith("note")


def test_an_endpoints_faults_are_told_apart_and_its_key_is_not_shown(photos, monkeypatch):
    with StandIn(key="sk-right-0123456789") as endpoint:
        added(photos, endpoint, model="another")
        assert "needs a key" in findings(code=1)["endpoint"]
        monkeypatch.setenv("CAPTION_ASSETS_API_KEY", "sk-wrong-0123456789")
        wrong = findings(code=1)
        assert "Check CAPTION_ASSETS_API_KEY" in wrong["endpoint"]
        assert "sk-" not in str(wrong)
        monkeypatch.setenv("CAPTION_ASSETS_API_KEY", "sk-right-0123456789")
        assert "serves stand-in, not 'another'" in findings(code=1)["endpoint"]

        elsewhere = ["--store", "empty", "--endpoint"]
        findings(*elsewhere, endpoint.url, code=0)
        assert f"try {endpoint.url}" in findings(*elsewhere, endpoint.url[:-3], code=1)["endpoint"]
    dead = f"http://127.0.0.1:{free_port()}/v1"
    assert "does not answer" in findings(*elsewhere, dead, code=1)["endpoint"]
    assert "hunter2" not in cli("doctor", "--endpoint", f"{dead}?key=hunter2", code=2).text


def test_a_login_is_needed_only_to_upload(photos, endpoint, hub, monkeypatch):  # noqa: F811
    added(photos, endpoint)
    assert findings(code=0)["Hub"].startswith("note")
    added(photos, endpoint, exports={"hub": {"to": "hf://datasets/org/name"}})
    assert "hf auth login" in findings(code=1)["Hub"]

    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    hub.fail("whoami", 401)
    found = findings(code=1)
    assert "refuses the token" in found["Hub"]
    assert "hf_expired" not in str(found)

    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.fail("whoami", 429)
    assert "HTTP 429" in findings(code=0)["Hub"]
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert "does not answer" in findings(code=1)["Hub"]


def test_each_broken_dataset_is_named_and_the_rest_are_still_checked(photos, endpoint):
    for name in ("typo", "torn", "sound"):
        added(photos, endpoint, name)
    added(write_folder(Path("moved"), [1]), endpoint, "moved")
    Path("moved").rename("elsewhere")
    Path("captions/torn/manifests/000001.json").write_text("{")
    with Path("captions/typo/dataset.yaml").open("a") as file:
        file.write("sampling: {temprature: 1}\n")

    found = findings(code=1)
    assert re.findall(r"problem: (\w+):", found["store"]) == ["moved", "torn", "typo"]
    assert found["endpoint"].startswith("ok")
    findings("sound", code=0)


def test_a_store_or_a_home_that_cannot_be_used(monkeypatch):
    Path("file").touch()
    assert findings("--store", "file/captions", code=1)["store"].startswith("problem")

    Path("dagster_home").mkdir()
    for text in ("storage: {postgres: {pasword: hunter2}}", "password: hunter2: ["):
        Path("dagster_home/dagster.yaml").write_text(text)
        found = findings(code=1)
        assert "Dagster refuses" in found["Dagster home"]
        assert "hunter2" not in str(found)
    monkeypatch.setenv("DAGSTER_HOME", "file")
    assert "no folder" in findings(code=1)["Dagster home"]


def test_an_endpoint_that_a_dataset_and_a_flag_both_name_is_reported_once(endpoint):
    added(write_folder(Path("photos"), [1]), endpoint)
    report = cli("doctor", "set", "--endpoint", endpoint.url, code=None).out
    assert report.count(endpoint.url) == 1
