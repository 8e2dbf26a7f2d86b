from caption_assets.exports.originals import originals
from caption_assets.store.entries import entries
from tests.support.cli import exported
from tests.support.datasets import captioned
from tests.support.pictures import number_in, write_parquet


def test_any_order_gives_each_row_its_own_picture(tmp_path, endpoint):
    revision = captioned(write_parquet(tmp_path / "a.parquet", range(9), 4), endpoint)
    rows = list(entries(revision))
    wanted = [rows[i] for i in (7, 8, 2, 2, 0, 5)]
    assert [number_in(one.pictures[0]) for one in originals(revision, wanted)] == [7, 8, 2, 2, 0, 5]
    assert [row["metadata"]["number"] for row in exported("set")] == list(range(9))
