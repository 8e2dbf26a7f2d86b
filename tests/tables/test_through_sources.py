"""The formats behind the real listing and trees."""

import gzip

import pytest

from caption_assets.errors import RowError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources.listing import list_source
from caption_assets.sources.shards import open_shard
from tests.support.pictures import number_in, write_folder, write_parquet


class Blobs(dict):
    def put(self, data):
        self[str(len(self))] = data
        return str(len(self) - 1)


def rows_of(location):
    settings, blobs = SourceSettings(location=str(location)), Blobs()
    listing = list_source(settings, blobs, notify=print)
    for shard in listing.shards:
        reader = open_shard(settings, listing, shard, blobs)
        yield from reader.read(range(shard.rows))
        reader.close()


def test_shards_of_one_name_give_distinct_keys(tmp_path):
    write_parquet(tmp_path / "set" / "a" / "part.parquet", range(100))
    write_parquet(tmp_path / "set" / "b" / "part.parquet", range(100, 200))
    rows = list(rows_of(tmp_path / "set"))
    assert [number_in(row.pictures[0]) for row in rows] == list(range(200))
    assert len({row.key for row in rows}) == 200


def test_a_gzipped_list_of_paths_reaches_only_its_own_folder(tmp_path):
    write_folder(tmp_path / "set" / "in", [7])
    write_folder(tmp_path / "other", [8])
    path = tmp_path / "set" / "list.csv.gz"
    path.write_bytes(gzip.compress(b"image,n\nin/00007.jpg,7\n../other/00008.jpg,8\n"))
    inside, outside = rows_of(path)
    assert (inside.key, number_in(inside.pictures[0].load())) == ("in/00007.jpg", 7)
    with pytest.raises(RowError):
        outside.pictures[0].load()
