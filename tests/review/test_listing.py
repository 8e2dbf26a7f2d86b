"""The gallery's searches and sorts agree with the results table, however rows fall into chunks."""

import random

import pytest

import caption_assets as ca
from caption_assets.review.gallery import listing
from tests.review.galleries import gallery
from tests.skipping.helpers import sharp, shrunk, write
from tests.support.cli import cli
from tests.support.datasets import captioned


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_searches_and_sorts_match_the_table(batch_rows, endpoint, monkeypatch):
    chance = random.Random(batch_rows)
    endpoint.script = lambda _: f"A {chance.choice(['heron', 'stork'])}, {chance.getrandbits(16)}."
    tiny = chance.sample(range(16), 3)
    photos = write(
        {f"{n:02}.jpg": shrunk(sharp(n), 0.3) if n in tiny else sharp(n) for n in range(16)}
    )
    snapshot = captioned(photos, endpoint, skip=["tiny"], chunk_size=2)
    cli("edit", "set", f"{max(set(range(16)) - set(tiny)):02}.jpg", "A heron of my own.")
    monkeypatch.setattr(listing, "_BATCH_ROWS", batch_rows)
    results = ca.load("set")
    with gallery(snapshot) as client:
        for asked, clause in [
            ({"q": "heron"}, "WHERE caption LIKE '%heron%' ORDER BY key"),
            ({"show": "skipped"}, "WHERE status = 'skipped' ORDER BY key"),
            ({"sort": "caption", "desc": 1}, "ORDER BY caption DESC NULLS LAST, key"),
            ({"sort": "sharpness"}, "ORDER BY sharpness NULLS LAST, key"),
            (
                {"q": "stork", "sort": "characters"},
                "WHERE caption LIKE '%stork%' ORDER BY length(caption), key",
            ),
        ]:
            wanted = [
                key for (key,) in results.sql(f"SELECT key FROM captions {clause}").fetchall()
            ]
            assert len(wanted) > 1
            assert client.keys(**asked) == wanted, asked
        assert client.keys(q="nowhere", sort="words") == []
