"""`--skip` through the library, on the first day and on later ones."""

import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import caption_assets as ca
from caption_assets.intake import measuring
from caption_assets.store.table import ResultsTable
from tests.api.helpers import run
from tests.skipping.helpers import ALL, blurred, calls, mixed_folder, outcomes, sharp, shrunk, write
from tests.support.cli import cli, exported
from tests.support.datasets import added
from tests.support.scenes import opened, scene
from tests.support.web import PictureHost
from tests.video.clips import write_frames

MIXED = {
    "a-copy.jpg": "duplicate b-best.jpg",
    "b-best.jpg": "captioned",
    "c-other.jpg": "captioned",
    "d-soft.jpg": "blurry",
    "e-icon.jpg": "tiny",
}


@pytest.fixture
def decoded(monkeypatch):
    """The content hash of each row that has been decoded to be measured."""
    seen, real = [], measuring.measure

    def measure(pictures, content):
        seen.append(content)
        return real(pictures, content)

    monkeypatch.setattr(measuring, "measure", measure)
    return seen


def test_skipped_rows_cost_no_call_and_say_why(endpoint):
    results = run(mixed_folder(), endpoint, skip=ALL)

    assert (outcomes(), calls(endpoint)) == (MIXED, 2)
    status = results.status()
    assert (status["captioned"], status["skipped"], status["missing"]) == (2, 3, 0)
    assert status["skipped_for"] == {"blurry": 1, "duplicate": 1, "tiny": 1}
    table = [
        row for one in ResultsTable(results.snapshot).chunks() for row in one.table.to_pylist()
    ]
    assert [row["duplicate_of"] for row in table] == ["b-best.jpg", *[None] * 4]
    assert [row["width"] for row in table] == [120, 160, 160, 160, 48]
    assert table[3]["sharpness"] < 0.3 < table[2]["sharpness"]
    assert table[0]["detail"] == "It repeats b-best.jpg (files-00000:chunk:0:idx:1)."
    assert "48 x 32" in table[4]["detail"]


def test_measures_are_columns_before_anything_is_dropped_or_captioned(endpoint, decoded):
    added(mixed_folder(), endpoint, measure=True)

    query = "SELECT key, duplicate_of FROM captions WHERE sharpness < 0.3 OR height < 100"
    found = ca.load("set").sql(query).fetchall()
    assert found == [("a-copy.jpg", "b-best.jpg"), ("d-soft.jpg", None), ("e-icon.jpg", None)]
    assert set(outcomes().values()) == {"missing"}

    run("photos", endpoint)
    chosen = exported("set", "--where", "sharpness >= 0.3 AND duplicate_of IS NULL")
    assert [row["key"] for row in chosen] == ["b-best.jpg", "c-other.jpg", "e-icon.jpg"]
    assert len(decoded) == 5


def test_other_thresholds_cost_only_the_rows_that_they_let_through(endpoint, decoded):
    recipe = run(mixed_folder(), endpoint, skip=ALL).snapshot.manifest.recipe_id
    calls(endpoint)

    run("photos", endpoint, skip_thresholds={"tiny": 16})
    assert (outcomes()["e-icon.jpg"], calls(endpoint)) == ("captioned", 1)
    run("photos", endpoint, skip="none")
    assert (set(outcomes().values()), calls(endpoint)) == ({"captioned"}, 2)
    captions = ca.load("set").to_arrow()["caption"]

    run("photos", endpoint, skip=["tiny=64", "blurry,duplicate"])
    assert outcomes() == MIXED
    cli("redo", "set", "--key", "a-copy.jpg", code=None)
    results = run("photos", endpoint, skip=[])
    assert (results.to_arrow()["caption"], calls(endpoint)) == (captions, 0)
    assert (results.snapshot.manifest.recipe_id, len(decoded)) == (recipe, 5)


def test_the_kept_copy_follows_the_folder_and_nothing_is_measured_twice(endpoint, decoded):
    run(mixed_folder(), endpoint, skip=ALL)
    calls(endpoint)

    Path("photos/b-best.jpg").rename("photos/z.jpg")
    number = run("photos", endpoint).snapshot.manifest.number
    assert (outcomes()["a-copy.jpg"], calls(endpoint), len(decoded)) == ("duplicate z.jpg", 0, 5)
    assert run("photos", endpoint).snapshot.manifest.number == number

    Path("photos/z.jpg").unlink()
    run("photos", endpoint)
    assert (outcomes()["a-copy.jpg"], calls(endpoint)) == ("captioned", 1)

    run(write({"new.jpg": sharp(1)}), endpoint)
    assert (outcomes()["a-copy.jpg"], calls(endpoint), len(decoded)) == ("duplicate new.jpg", 0, 5)


def test_a_skipped_file_that_is_overwritten_in_secret_is_measured_again(endpoint):
    soft, crisp = blurred(sharp(3)).ljust(30_000, b"\0"), sharp(3).ljust(30_000, b"\0")
    run(write({"a.jpg": sharp(1), "b.jpg": soft}), endpoint, skip=ALL)
    write({"b.jpg": crisp}, "other")
    shutil.copystat("photos/b.jpg", "other/b.jpg")
    Path("other/b.jpg").replace("photos/b.jpg")

    run("photos", endpoint)

    assert outcomes()["b.jpg"] == "captioned"


def test_a_row_with_an_edit_stays_in(endpoint):
    run(mixed_folder(), endpoint)
    cli("edit", "set", "a-copy.jpg", "Mine.")
    write({"f-same.jpg": Path("photos/a-copy.jpg").read_bytes()})
    run("photos", endpoint, skip=ALL)
    assert outcomes() == MIXED | {"a-copy.jpg": "captioned", "f-same.jpg": MIXED["a-copy.jpg"]}

    assert "next run" in cli("edit", "set", "d-soft.jpg", "Soft on purpose.").text
    assert "Soft on purpose." in cli("edit", "set", "--lost").out
    write({"a-copy.jpg": shrunk(sharp(1), 0.7)})
    Path("photos/f-same.jpg").unlink()
    run("photos", endpoint)

    captions = {row["key"]: row["captions"] for row in exported("set")}
    assert (captions["a-copy.jpg"], captions["d-soft.jpg"]) == (["Mine."], ["Soft on purpose."])


def test_workers_share_the_measuring_and_keep_the_best_copy_of_any_shard(endpoint, decoded):
    Path("shards").mkdir()
    for shard, share in enumerate((0.7, 0.8, 1)):
        images = [shrunk(sharp(number), share) for number in range(6)]
        pq.write_table(pa.table({"image": images}), f"shards/{shard}.parquet")
    added("shards", endpoint, chunk_size=4)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: run("shards", endpoint, skip=ALL, worker=f"{n}/3"), range(3)))

    table = ca.load("set").to_arrow(facts=True)
    assert table["status"].to_pylist() == ["skipped"] * 12 + ["captioned"] * 6
    assert table["job_id"][17].as_py() in table["facts"][5]["detail"].as_py()
    assert (calls(endpoint), len(decoded)) == (6, 18)


def test_where_comes_first_so_a_row_never_repeats_one_that_it_leaves_out(endpoint, decoded):
    run(mixed_folder(), endpoint, skip=ALL, where="key <> 'b-best.jpg'")

    assert outcomes() == MIXED | {"a-copy.jpg": "captioned", "b-best.jpg": "where"}
    assert len(decoded) == 4


def test_a_url_list(endpoint):
    with PictureHost(picture=sharp) as host:
        host.files["/small.jpg"] = shrunk(sharp(1))
        urls = [f"{host.base}/small.jpg", host.url(1), host.not_found_url(), host.url(2)]
        Path("urls.txt").write_text("\n".join(urls))
        added("urls.txt", endpoint, skip=ALL)
        assert not host.requests

        table = run("urls.txt", endpoint, allow_private_hosts=True).to_arrow()
        assert table["status"].to_pylist() == ["skipped", "captioned", "failed", "captioned"]
        assert table["duplicate_of"][0] == table["key"][1]

        host.requests.clear()
        Path("urls.txt").write_text("\n".join([host.url(3), urls[3], urls[1], urls[0]]))
        table = run("urls.txt", endpoint).to_arrow()
        assert table["reason"].to_pylist() == [None, None, None, "duplicate"]
        assert {request.path for request in host.requests} == {"/3.jpg"}
    assert calls(endpoint) == 3


def test_clips_are_judged_by_their_frames(endpoint, decoded):
    for name, first, share in (("a-small", 1, 0.8), ("b-best", 1, 1), ("c-other", 2, 1)):
        shown = [opened(shrunk(scene(number, (160, 120)), share)) for number in (first, 3)]
        frames = [(n / 5, np.asarray(shown[n // 5])) for n in range(10)]
        write_frames(f"clips/{name}.mp4", frames, rate=5)
    run("clips", endpoint, skip=ALL)
    Path("clips/b-best.mp4").rename("clips/z.mp4")

    run("clips", endpoint)

    expected = {"a-small.mp4": "duplicate z.mp4", "c-other.mp4": "captioned", "z.mp4": "captioned"}
    assert (outcomes(), calls(endpoint), len(decoded)) == (expected, 2, 3)


def test_a_remote_archive_is_counted_and_measured(endpoint):
    files = fsspec.filesystem("memory")
    with files.open("/skipping/0.tar", "wb") as file, tarfile.open(fileobj=file, mode="w") as tar:
        for path in sorted(Path(mixed_folder()).iterdir()):
            tar.add(path, path.name)
    try:
        for _ in range(2):
            status = run("memory://skipping/0.tar", endpoint, skip=ALL).status()
            assert (status["captioned"], status["skipped"], status["missing"]) == (2, 3, 0)
    finally:
        files.rm("/skipping", recursive=True)


def test_an_interrupted_listing_keeps_its_measures_but_not_for_other_files(endpoint, monkeypatch):
    run(write({"a.jpg": sharp(1)}), endpoint, skip=ALL)
    run(write({"b.jpg": sharp(2)}), endpoint)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("caption_assets.intake.judging.Judge.verdicts", _interrupt)
        run(write({"d.jpg": blurred(sharp(4))}), endpoint)

    run(write({"c.jpg": sharp(3)}), endpoint)

    assert (outcomes()["c.jpg"], outcomes()["d.jpg"]) == ("captioned", "blurry")


def _interrupt(*_):
    raise KeyboardInterrupt


def test_damaged_pictures_fail_as_ever_and_damaged_measures_are_taken_again(endpoint):
    mixed_folder()
    run(write({"f.jpg": sharp(5)[:150]}), endpoint, skip=ALL)
    (file,) = Path("captions/set/measures").glob("*/*.parquet")
    file.write_bytes(file.read_bytes()[:300])

    run("photos", endpoint)

    assert outcomes() == MIXED | {"f.jpg": "failed"}
    assert calls(endpoint) == 2


def test_prune_forgets_deleted_rows_measures_and_rm_leaves_none(endpoint):
    run(mixed_folder(), endpoint, skip=ALL)
    Path("photos/d-soft.jpg").unlink()
    run("photos", endpoint)
    before = outcomes()

    cli("prune", "set", "--deleted", "--yes")

    (file,) = Path("captions/set/measures").glob("*/*.parquet")
    assert pq.read_table(file)["key"].to_pylist() == list(before)
    assert outcomes() == before
    cli("rm", "set", "--yes")
    assert not Path("captions/set").exists()
