"""Reported failures that cross several layers, and so have no test among any one layer's."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cli import cli, dagster, status
from tests.support.daemon import colours
from tests.support.datasets import asked, caption_missing, captioned, captioned_numbers, tally
from tests.support.endpoint import error
from tests.support.pictures import painted, write_parquet
from tests.support.web import PictureHost


@pytest.mark.heavy
def test_dagster_15105_a_comma_or_a_space_in_a_shards_name_works_in_dagsters_cli(endpoint):
    write_parquet(Path("data/cats, dogs 1.parquet"), [1, 2])
    cli("add", "data", "--name", "set", "--endpoint", endpoint.url)
    (only,) = status("set", "--partitions")["partitions"]
    assert not set(", ") & set(only["asset"] + only["partition"])

    words = ["--select", only["asset"], "--partition", only["partition"]]
    dagster("asset", "materialize", "-m", "caption_assets.definitions", *words)
    assert (asked(endpoint), colours()) == ([1, 2], ["green"])


def test_ray_59194_a_column_that_makes_one_prompt_too_long_fails_that_row(endpoint):
    titles = ["A title", "word " * 20_000, "A title"]
    pq.write_table(pa.table({"image": list(map(painted, range(3))), "title": titles}), "t.parquet")
    too_long = "This model's maximum context length is 4096 tokens."
    endpoint.script = lambda request: error(400, too_long) if len(request.prompt) > 9000 else None
    found = tally(captioned("t.parquet", endpoint, prompts=["Describe {column:title}"]))
    assert (found.captioned, found.reasons) == (2, {"prompt_too_long": 1})


@pytest.mark.parametrize("left", [1, 9])
def test_a_chunk_that_is_nearly_done_is_finished(endpoint, left):
    source = write_parquet(Path("t.parquet"), range(100))
    snapshot = captioned(source, endpoint, chunk_size=100, options={"limit": 100 - left})
    assert (tally(snapshot).missing, len(asked(endpoint))) == (left, 100 - left)
    caption_missing(snapshot)
    assert (captioned_numbers(snapshot), endpoint.count) == (list(range(100)), left)


def test_a_url_column_of_any_name_is_found(endpoint):
    with PictureHost() as host:
        pq.write_table(
            pa.table({"number": [4, 5], "adresse": [*map(host.url, (4, 5))]}), "t.parquet"
        )
        snapshot = captioned("t.parquet", endpoint, download={"allow_private_hosts": True})
    assert captioned_numbers(snapshot) == [4, 5]
