import gzip
import shutil
from pathlib import Path

from caption_assets.exports.forgetting import forget_dataset, rename_dataset
from caption_assets.store.datasets import Store
from tests.exports.helpers import export, files_in, folder_of
from tests.release.make_sources_store import STORES
from tests.support.datasets import captioned


def remembered():
    return b"".join(map(gzip.decompress, files_in("captions/.exports").values()))


def test_a_renamed_dataset_keeps_its_exports(endpoint):
    snapshot = captioned(folder_of("a.jpg", "b.jpg"), endpoint)
    export("txt", "out", "--pictures")
    rename_dataset(snapshot.dataset, "new")
    Path("captions/set").rename("captions/new")
    export("txt", "out", "--pictures", "--where", "key = 'a.jpg'", "--prefix=k", name="new")
    assert set(files_in("out")) == {"a.jpg", "a.txt"}
    assert Path("out/a.txt").read_text().startswith("k, ")


def test_a_forgotten_dataset_leaves_only_the_others_entries(endpoint):
    snapshot = captioned(folder_of("secret.jpg"), endpoint)
    captioned(folder_of("b.jpg", root="others"), endpoint, "others")
    export("txt", "out", "--pictures")
    export("txt", "out", "--pictures", name="others")
    export("jsonl", "secret.jsonl")
    forget_dataset(snapshot.dataset)
    assert b"secret" not in remembered() and b"b.jpg" in remembered()
    assert Path("out/secret.txt").exists()


def test_what_the_first_release_noted_is_forgotten_too():
    shutil.copytree(STORES / "0.1.0-sources/captions", "captions")
    assert b'"urls"' in remembered() and b".txt" in remembered()
    forget_dataset(Store().dataset("urls"))
    assert b'"urls"' not in remembered() and b".txt" not in remembered()
