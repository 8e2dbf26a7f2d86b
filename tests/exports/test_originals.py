import os
from pathlib import Path

import pytest

from caption_assets.exports.originals import originals
from caption_assets.store.table import entries
from tests.exports.helpers import export, files_in, folder_of, number_said, read_json, table_of
from tests.support.datasets import captioned
from tests.support.pictures import number_in, painted, write_parquet
from tests.support.web import PictureHost


def test_any_order_gives_each_row_its_own_picture(tmp_path, endpoint):
    snapshot = captioned(write_parquet(tmp_path / "a.parquet", range(9), 4), endpoint)
    rows, order = list(entries(snapshot)), [7, 8, 2, 2, 0, 5]
    found = originals(snapshot, [rows[number] for number in order])
    assert [number_in(one.pictures[0]) for one in found] == order


def test_a_changed_or_vanished_file_is_left_out_and_counted(endpoint):
    photos = folder_of("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    captioned(photos, endpoint)
    (photos / "a.jpg").unlink()
    (photos / "b.jpg").write_bytes(painted(77))
    # Only its hash gives this one away.
    before, data = (photos / "c.jpg").stat(), (photos / "c.jpg").read_bytes()
    (photos / "c.jpg").write_bytes(data[:-3] + bytes([data[-3] ^ 1]) + data[-2:])
    os.utime(photos / "c.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))

    said = export("imagefolder", "out")
    assert "changed or gone since it was captioned (3): a.jpg, b.jpg, c.jpg" in said.err
    assert "Exported 1 row " in said.out
    assert set(files_in("out")) == {"train/d.jpg", "train/metadata.jsonl"}
    export("txt", photos)
    assert list(files_in(photos, "*.txt")) == ["d.txt"]
    export("coco", "coco.json")
    assert [image["file_name"] for image in read_json("coco.json")["images"]] == ["d.jpg"]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: table_of(["z"], path, first=50)])
def test_a_replaced_shard_costs_only_its_own_rows(endpoint, change):
    first = table_of(["a", "b"], "data/1.parquet")
    table_of(["c"], "data/2.parquet", first=2)
    captioned(first.parent, endpoint)
    change(first)
    assert "captioned (2): a, b" in export("txt", "out", "--pictures").err
    assert set(files_in("out")) == {"c.jpg", "c.txt"}


def test_a_source_out_of_reach_stops_the_export_and_keeps_the_last(endpoint):
    captioned(table_of(["a"], "data/1.parquet"), endpoint)
    export("webdataset", "out")
    before = files_in("out")
    Path("data").rename("unmounted")
    assert "mount its disk" in export("webdataset", "out", code=2).err
    assert files_in("out") == before


def test_links_are_downloaded_again_and_checked(endpoint):
    swapped = {}
    with PictureHost(picture=lambda number: painted(swapped.get(number, number))) as host:
        Path("urls.txt").write_text("\n".join(host.url(number) for number in range(30)))
        captioned("urls.txt", endpoint, download={"allow_private_hosts": True})
        swapped[4] = 1000
        assert "captioned (1)" in export("txt", "out", "--pictures").err
    files = files_in("out")
    pairs = [
        (number_in(data), number_said(files[name.replace(".jpg", ".txt")].decode()))
        for name, data in files.items()
        if name.endswith(".jpg")
    ]
    assert sorted(pairs) == [(number, number) for number in range(30) if number != 4]
