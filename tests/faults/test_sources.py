"""A source that changes while it is being read."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.faults.promises import saved, stall_after
from tests.support.datasets import asked
from tests.support.pictures import painted, write_folder, write_parquet

pytestmark = pytest.mark.heavy

ROWS = 300
OLD, NEW = list(range(ROWS)), list(range(1000, 1000 + ROWS))


def write_tar(path, numbers):
    with tarfile.open(path, "w") as archive:
        for number in numbers:
            # Padded, so that the reader cannot take the whole archive in at once.
            data = painted(number).ljust(50_000, b"\0")
            member = tarfile.TarInfo(f"{number:05}.jpg")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def changed_in_mid_run(nursery, endpoint, source, change):
    """The command, once a run of it has met the change and ended."""
    words = ["run", source, "--name", "set", "--endpoint", endpoint.url, "--chunk-size", 50]
    go_on = stall_after(endpoint, 10)
    victim = nursery.start(*words, "--concurrency", 2, without_dagster=True)
    victim.until(lambda: endpoint.count == 12)
    change()
    go_on.set()
    victim.finish(0, 1, 2)
    return words


@pytest.mark.parametrize("how", ["overwritten", "replaced"])
@pytest.mark.parametrize(("name", "write"), [("a.parquet", write_parquet), ("a.tar", write_tar)])
def test_a_shard_that_is_rewritten_in_mid_read_mislabels_nothing(
    nursery, endpoint, name, write, how
):
    write(Path(name), OLD)
    write(Path("next"), OLD[:10] + NEW)
    change = shutil.copyfile if how == "overwritten" else os.replace
    words = changed_in_mid_run(nursery, endpoint, name, lambda: change("next", name))
    assert set(asked(endpoint)) == set(saved()) <= set(OLD)

    nursery.run(*words, without_dagster=True)
    assert saved() == OLD[:10] + NEW
    assert asked(endpoint) == NEW


def test_loose_pictures_that_go_or_change_in_mid_run_are_right_after_the_next(nursery, endpoint):
    folder = write_folder(Path("photos"), OLD)
    (folder / "00290.jpg").write_bytes(painted(5000))

    def change():
        (folder / "00280.jpg").unlink()
        (folder / "00290.jpg").write_bytes(painted(290))
        write_folder(folder, [1000])

    words = changed_in_mid_run(nursery, endpoint, folder, change)
    nursery.run(*words, without_dagster=True)
    assert sorted(saved()) == asked(endpoint) == sorted({*OLD, 1000} - {280})


def test_a_folder_that_is_unmounted_in_mid_run_fails_no_row(nursery, endpoint):
    folder = write_folder(Path("photos"), OLD)

    def unmount():
        folder.rename("away")
        folder.mkdir()

    words = changed_in_mid_run(nursery, endpoint, folder, unmount)
    nursery.run(*words, without_dagster=True, code=2)
    folder.rmdir()
    Path("away").rename(folder)
    nursery.run(*words, without_dagster=True)
    assert saved() == asked(endpoint) == OLD
