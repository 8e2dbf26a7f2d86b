"""A mistyped flag displaces nothing, and earlier recipes can be listed and restored."""

import asyncio
import json
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from tests.release.make_store import OLD_PROMPT, PROMPT, STORES
from tests.support.cli import cli, exported, finish, start, status
from tests.support.datasets import asked, captioned
from tests.support.endpoint import StandIn, error
from tests.support.needs import eventually, free_port
from tests.support.pictures import write_folder
from tests.trust.printed import printed_command

SETTINGS = Path("captions/set/dataset.yaml")


@pytest.fixture
def photos(endpoint):
    captioned(write_folder(Path("photos"), range(3)), endpoint, prompts=["My own words."])
    endpoint.reset()


def everything():
    """But for what was spent, since the replies to a recipe that fails are paid for too."""
    counts = status("set", "--partitions") | dict.fromkeys(["tokens", "spending"])
    return SETTINGS.read_text(), counts, exported("set")


def saved():
    return yaml.safe_load(SETTINGS.read_text())


def recipes(name="set"):
    return json.loads(cli("history", name, "--json").out)["recipes"]


def test_a_recipe_that_captions_no_row_displaces_nothing(photos, endpoint):
    before = everything()
    assert "keeps the ones that did" in cli("run", "set", "--model", "typo", code=1).text
    assert everything() == before

    endpoint.script = lambda _: "I can't help with that."
    assert "refusal: 3" in cli("run", "set", "--preset", "short", code=1).text
    assert everything() == before
    assert [(r["in_force"], r["captioned"], r["failed"]) for r in recipes()] == [
        (False, 0, 3),
        (True, 3, 0),
    ]


@pytest.mark.heavy
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_before_its_first_caption_displaces_nothing(photos, endpoint, stop):
    before = everything()
    endpoint.script = lambda _: asyncio.Event().wait()
    with start("run", "set", "--prompt", "Another.") as process:
        eventually(lambda: endpoint.count, seconds=200)
        process.send_signal(stop)
        process.communicate()
    assert everything() == before


def test_a_hand_edit_is_tried_too_and_is_never_overwritten(photos, endpoint):
    SETTINGS.write_text(SETTINGS.read_text().replace("stand-in", "typo") + "# Mine.\n")
    before = everything()
    cli("run", "set", code=1)
    assert everything() == before

    def edit_meanwhile(_):
        if "watch" not in SETTINGS.read_text():
            SETTINGS.write_text(SETTINGS.read_text() + "watch: {seconds: 60}\n")

    endpoint.script = edit_meanwhile
    cli("run", "set", "--model", "stand-in", "--prompt", "Another.")
    assert (saved()["prompts"], saved()["watch"]) == (["Another."], {"seconds": 60})
    assert "# Mine." in SETTINGS.read_text()


@pytest.mark.heavy
def test_workers_with_the_same_new_prompt_share_the_rows(photos, endpoint):
    write_folder(Path("photos"), range(3, 8))
    cli("add", "set", "--chunk-size", 2)
    write_folder(Path("photos"), range(8, 10))
    workers = [start("run", "set", "--prompt", "New.", "--worker", f"{i}/2") for i in range(2)]
    for worker in workers:
        finish(worker)
    assert (saved()["prompts"], status("set")["captioned"]) == (["New."], 10)
    assert asked(endpoint) == list(range(10))


def test_a_prompt_that_a_preset_replaced_is_restored_at_no_model_call(photos, endpoint):
    before = saved(), exported("set")
    cli("run", "set", "--preset", "short")
    assert "prompts" not in saved() and asked(endpoint) == [0, 1, 2]
    listing = cli("history", "set").out
    assert "prompt: My own words." in listing and "model: stand-in" in listing

    cli(*printed_command(listing, "To restore"))
    assert (saved(), exported("set")) == before
    cli("run", "set")
    assert asked(endpoint) == []
    assert "Choose from" in cli("history", "set", "--restore", "z", code=2).text


def test_add_takes_effect_at_once_and_keeps_a_prompt_that_was_never_run(photos):
    SETTINGS.write_text(SETTINGS.read_text().replace("My own", "Unrun"))
    said = cli("add", "set", "--prompt", "For Dagster.").out
    assert status("set")["missing"] == 3
    listing = cli(*printed_command(said, "recipe has changed")).out
    assert all(words in listing for words in ("For Dagster.", "Unrun words.", "My own words."))
    cli(*printed_command(listing, "To restore"))
    assert status("set")["captioned"] == 3


def test_an_endpoint_keeps_its_settings_and_a_mistyped_one_displaces_nothing(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    with StandIn(key="sk-0123456789") as first, StandIn() as second:
        entry = {"url": first.url, "key_env": "MY_KEY", "requests_per_minute": 6000}
        captioned(write_folder(Path("photos"), [0]), first, engine={"endpoints": [entry]})
        dead = f"http://127.0.0.1:{free_port()}/v1"
        for new in ([], [1]):
            write_folder(Path("photos"), new)
            assert dead in cli("run", "set", "--endpoint", dead, code=1).text
            assert saved()["engine"]["endpoints"] == [entry]
        cli("run", "set", "--endpoint", f"{first.url}/")
        assert saved()["engine"]["endpoints"] == [entry]

        cli("run", "set", "--endpoint", second.url)
        assert saved()["engine"]["endpoints"] == [second.url]
        write_folder(Path("photos"), [2])
        cli("run", "set", "--endpoint", first.url)
        assert saved()["engine"]["endpoints"] == [entry]
        assert asked(first) == [0, 1, 2]


def test_the_recipes_of_a_released_store_outlast_its_manifests():
    from caption_assets.store.datasets import Store

    shutil.copytree(STORES / "0.1.0/store", "captions")
    found = recipes("photos")
    assert [(r["prompts"], r["captioned"]) for r in found] == [([PROMPT], 5), ([OLD_PROMPT], 5)]

    dataset = Store().dataset("photos")
    dataset.forget_manifests_before(dataset.manifest_numbers()[-1])
    assert recipes("photos") == found
    cli("history", "photos", "--restore", found[1]["id"][:6])
    assert {row["provenance"][0]["prompt"] for row in exported("photos")} == {OLD_PROMPT}


def test_a_summary_names_the_command_that_retries_failures_that_may_pass(endpoint):
    write_folder(Path("photos"), range(4))
    Path("photos/empty.jpg").touch()
    endpoint.script = lambda request: error(500) if request.numbers == [1] else None
    store = ("--store", "my store")
    said = [cli("run", "photos", "--endpoint", endpoint.url, *store, code=None).out]
    while status("photos", *store)["missing"]:
        said = [cli("run", "photos", *store, code=None).out]
    said.append(cli("status", "photos", *store).out)
    retry, same = (printed_command(text, "1 failure may pass") for text in said)
    assert retry == same

    endpoint.script = None
    assert "may pass" not in cli(*retry).out
    assert status("photos", *store)["reasons"] == {"empty_file": 1}


def test_history_accounts_for_skipped_rows(photos):
    cli("add", "set", "--where", "key = '00001.jpg'")
    assert "1 captioned, 0 failed, 2 skipped, 0 missing; 2 more" in cli("history", "set").text
