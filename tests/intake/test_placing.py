import re
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from caption_assets.intake.placing import place_shards
from caption_assets.orchestration.names import op_name
from caption_assets.sources.base import Listing, Shard
from caption_assets.store.manifest import Manifest


def placed(paths, before=None, version=0):
    shards = tuple(Shard(id=f"{path}@{version}", kind="tar", path=path, rows=1) for path in paths)
    return Manifest(
        number=1,
        dataset_id="id",
        settings={},
        recipe_id="recipe",
        chunk_size=1,
        listing=Listing(root="/", shards=shards),
        places=place_shards(shards, before),
    )


PATHS = st.lists(st.text("ab-_ ,.猫", min_size=1, max_size=3), min_size=1, max_size=3).map(
    lambda parts: "/".join(f"{part}x" for part in parts) + ".tar"
)


@given(st.lists(PATHS, min_size=2, max_size=20, unique=True), st.data())
def test_names_are_unique_safe_and_kept_by_later_revisions(paths, data):
    old = paths[: data.draw(st.integers(1, len(paths)))]
    first = placed(old)
    second = placed(paths[::-1], first, version=1)

    places = list(second.places.values())
    assert len({place.name for place in places}) == len(paths)
    assert len({op_name("set", place.asset) for place in places}) == len(paths)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]+", place.name) for place in places)
    assert all(second.places[f"{path}@1"] == first.places[f"{path}@0"] for path in old)


def test_a_shards_name_is_its_stem_as_in_captionflows_job_ids():
    manifest = placed(["wds/cc12m-train-0000.tar", "a/0.tar.gz", "b/0.tar.gz"])
    assert [place.name for place in manifest.places.values()] == ["cc12m-train-0000", "a-0", "b-0"]


def test_past_256_shards_new_ones_are_packed_and_old_ones_keep_their_assets():
    paths = [f"{number}.tar" for number in range(10_000)]
    small = placed(paths[:256])
    assert [place.asset for place in small.places.values()] == [str(n) for n in range(256)]

    large = placed(paths, small)
    assert all(large.places[key] == place for key, place in small.places.items())
    assert len(Counter(place.asset for place in large.places.values())) <= 256 + 128
    assert len({place.asset for place in placed(paths).places.values()}) <= 128
