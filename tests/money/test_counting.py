"""Every paid reply is counted once, and the sum lasts as long as the dataset."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from pytest import approx

import caption_assets as ca
from caption_assets.engines import limits
from caption_assets.pipeline.money import meter
from caption_assets.store.snapshot import Snapshot
from tests.engines.asking import LOOP
from tests.money.helpers import PRICE, REPLY, priced, run, with_usage
from tests.support.cli import cli, status
from tests.support.datasets import added, delete_caches
from tests.support.endpoint import StandIn, caption, completion, error
from tests.support.pictures import write_folder, write_parquet
from tests.support.s3 import SmallS3


def test_retries_failed_rows_and_canaries_are_counted(endpoint, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.05)
    paid = []

    def script(request):
        if request.numbers == [7]:
            return error(500)
        paid.append(number := request.numbers[0])
        if number == 3:
            return completion("", "content_filter")
        return LOOP if number == 5 or (number == 4 and paid.count(4) == 1) else None

    endpoint.script = script
    priced(endpoint, 8)
    found = run()
    assert (found["captioned"], found["failed"]) == (5, 3)
    assert len(paid) > 5 + 1 + 1 + 3, "no canary was sent"
    assert found["cost"] == approx(len(paid) * REPLY)
    assert found["tokens"]["prompt"] == 100 * len(paid)


def test_the_sum_outlives_redo_prune_and_rename_and_leaves_out_reuse(endpoint):
    source = write_folder(Path("photos"), range(1, 7))
    Path("priced.yaml").write_text(json.dumps({"engine": {"price": PRICE}}))
    flags = (source, "--endpoint", endpoint.url, "--config", "priced.yaml")
    assert "about $0.00013" in cli("try", *flags, "--count", 2).out
    assert not Path("captions/photos").exists()
    assert "This run spent $0.000084 (4 replies" in cli("run", *flags).out
    assert status("photos")["cost"] == approx(6 * REPLY)

    shutil.copy(source / "00001.jpg", source / "copy.jpg")
    cli("redo", "photos", "--key", "00002.jpg", "--no-run")
    run("photos")
    run("photos", prompt="Another prompt.")
    cli("prune", "photos", "--yes")
    cli("rename", "photos", "pets")
    delete_caches()
    assert endpoint.count == 13
    assert "spent: $0.000273 (13 replies, 1,300 prompt and 130" in cli("status", "pets").out

    borrower = ca.caption(
        source,
        name="twin",
        prompt="Another prompt.",
        config="priced.yaml",
        endpoint=endpoint.url,
        progress=False,
    )
    assert (borrower.status()["cost"], endpoint.count) == (0, 13)
    cli("rm", "pets", "--yes")
    assert not Path("captions/pets").exists()


def test_each_endpoint_of_a_pool_is_charged_at_its_own_price(endpoint):
    with StandIn(seconds=0.01) as dear:
        endpoint.seconds = 0.01
        pool = [endpoint.url, {"url": dear.url, "price": {"input": 1.5, "output": 6}}]
        priced(endpoint, 200, endpoints=pool, concurrency=2)
        found = run(max_cost=150 * REPLY)
    assert endpoint.count and dear.count and found["missing"]
    assert found["cost"] == approx((endpoint.count + 10 * dear.count) * REPLY)
    assert found["cost"] <= 150 * REPLY


def test_cached_and_hidden_reasoning_tokens_are_priced(endpoint):
    counts = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1100}
    counts["prompt_tokens_details"] = {"cached_tokens": 600}
    endpoint.script = lambda request: with_usage(caption(request), **counts)
    priced(endpoint, 1, price={"input": 1, "output": 10, "cached_input": 0.1})
    found = run()
    assert found["tokens"] == {"prompt": 1000, "completion": 100, "cached": 600, "reasoning": 90}
    assert found["cost"] == approx((400 + 60 + 1000) / 1e6)


def test_an_unknown_price_is_null_and_a_later_one_gives_a_lower_bound(endpoint):
    priced(endpoint, 5, price=None)
    found = run(limit=2)
    assert (found["cost"], found["tokens"]["prompt"]) == (None, 200)
    said = cli("status", "set", code=1).out
    assert "spent: 2 replies, 200 prompt and 20 completion tokens (no price is known;" in said
    assert "$" not in said
    assert "The cost is unknown: the model has no known price" in cli("diff", "set").out

    found = run(engine={"price": PRICE})
    assert (found["cost"], found["spending"]["known_cost"]) == (None, approx(3 * REPLY))
    assert "spent: at least $0.000063" in cli("status", "set").out


def test_a_server_that_gives_no_counts_has_no_cost(endpoint):
    endpoint.script = lambda request: with_usage(caption(request))
    priced(endpoint, 2)
    found = run()
    assert (found["captioned"], found["cost"], found["tokens"]) == (2, None, None)
    assert "2 replies came with no token counts" in cli("status", "set").out


def test_a_store_from_before_the_ledger_says_what_it_does_not_know(endpoint):
    priced(endpoint, 5)
    run(limit=2)
    shutil.rmtree("captions/set/spending")
    assert (status("set")["cost"], status("set")["tokens"]) == (None, None)
    assert "spent: unknown" in cli("status", "set", code=1).out
    assert json.loads(cli("diff", "set", "--json").out)["cost"] == approx(3 * REPLY)

    found = run()
    assert (found["cost"], found["spending"]["known_cost"]) == (None, approx(3 * REPLY))
    assert "earlier model calls are not on record" in cli("status", "set").out


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_status_counts_a_store_from_before_the_ledger_once(endpoint, flags):
    priced(endpoint, 2)
    run()
    shutil.rmtree("captions/set/spending")
    with mock.patch.object(
        Snapshot, "stored", autospec=True, side_effect=Snapshot.stored
    ) as stored:
        cli("status", "set", *flags)
    assert stored.call_count == 1


def test_a_damaged_account_makes_the_sum_unknown(endpoint):
    priced(endpoint, 2)
    run()
    next(Path("captions/set/spending/accounts").iterdir()).write_text("{")
    assert status("set")["cost"] is None


def test_diff_goes_by_replies_of_the_same_model(endpoint):
    endpoint.model = ["stand-in", "other"]
    source = write_parquet(Path("rows.parquet"), range(1, 11))
    added(source, endpoint, model="stand-in", engine={"price": PRICE})

    def cost(*flags):
        return json.loads(cli("diff", "set", "--json", *flags).out)["cost"]

    assert cost() is None
    assert "caption-assets try set" in cli("diff", "set").out
    cli("try", "set", "--count", 2)
    assert cost() == approx(10 * REPLY)
    run(limit=4)
    assert "they cost about $0.00013" in cli("diff", "set").out
    assert cost("--prompt", "One.", "--prompt", "Two.") == approx(20 * REPLY)
    assert cost("--model", "other") is None
    Path("dearer.yaml").write_text("engine: {price: {input: 1.5, output: 6}}")
    assert cost("--config", "dearer.yaml") == approx(60 * REPLY)
    assert cost() == approx(6 * REPLY)


@pytest.mark.parametrize("store", ["captions", "s3://bucket/store"])
def test_many_runs_fold_into_one_sum_under_one_budget(endpoint, monkeypatch, store):
    monkeypatch.setattr(meter, "_ACCOUNTS_TO_FOLD", 2)
    with SmallS3() as server:
        server.point_clients_here(monkeypatch)
        storage = priced(endpoint, 9, store=store, budget=6.5 * REPLY).dataset.storage
        for _ in range(3):
            found = run(store=store, limit=3)
        assert (endpoint.count, found["missing"], found["cost"]) == (6, 3, approx(6 * REPLY))
        assert len(storage.files("spending/accounts")) < 2
