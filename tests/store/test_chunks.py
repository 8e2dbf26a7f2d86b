import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from caption_assets.sources.base import Shard
from caption_assets.store.chunks import default_chunk_size, split_shard
from caption_assets.store.manifest import Place

PLACE = Place(name="train", asset="train")


def shard(rows, removed=()):
    return Shard(id="s", kind="files", path="s", rows=rows, removed=tuple(sorted(removed)))


def split(rows, size, removed=(), skipped=None, salt=""):
    return list(split_shard(shard(rows, removed), PLACE, skipped, size, salt))


@given(st.lists(st.sampled_from("wrs"), min_size=1, max_size=60), st.integers(1, 25))
def test_chunks_hold_each_row_once(states, size):
    removed = [row for row, state in enumerate(states) if state == "r"]
    chunks = split(len(states), size, removed, np.array([state != "w" for state in states]))

    wanted = [row for chunk in chunks for row in chunk.wanted()]
    assert wanted == [row for row, state in enumerate(states) if state == "w"]
    assert sum(chunk.skipped for chunk in chunks) == states.count("s")
    assert sum(chunk.total for chunk in chunks) == len(states) - len(removed)
    keys = [chunk.partition for chunk in chunks]
    assert keys == sorted(set(keys))


@given(st.sets(st.integers(100, 199)))
def test_ranges_of_job_ids_name_exactly_their_rows(rows):
    chunk = split(300, 100)[1]
    named = []
    for text in chunk.job_id_ranges(np.array(sorted(rows), np.int64)):
        first, last = re.fullmatch(r"train:chunk:1:idx:(\d+)(?:-(\d+))?", text).groups()
        named += range(int(first), int(last or first) + 1)
    assert named == sorted(rows)


def test_a_key_changes_only_with_its_own_rows_or_the_recipe():
    def keys(*arguments, **options):
        return [chunk.partition for chunk in split(*arguments, **options)]

    before = keys(250, 100)
    assert re.fullmatch(r"train_000100-000199_[0-9a-f]{8}", before[1])
    assert [a == b for a, b in zip(before, keys(250, 100, [150]), strict=True)] == [1, 0, 1]
    assert [a == b for a, b in zip(before, keys(260, 100), strict=True)] == [1, 1, 0]
    assert not set(before) & set(keys(250, 100, salt="another recipe"))


def test_chunks_grow_to_keep_a_huge_dataset_under_fifty_thousand():
    assert default_chunk_size([shard(50_000_000)]) == 1000
    assert default_chunk_size([shard(1_000_000)] * 1000) == 32_000
    assert default_chunk_size([shard(900)] * 60_000) == 1000
