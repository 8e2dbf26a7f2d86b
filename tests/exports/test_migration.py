"""Version 0.1.0 noted sidecars in two places, and knew each target by its absolute path."""

from pathlib import Path

from tests.exports.helpers import export, texts_in
from tests.release.test_old_sources import expected, first_release_only  # noqa: F401
from tests.support.cli import cli, exported


@first_release_only
def test_its_sidecars_are_known_after_the_project_has_moved(expected):  # noqa: F811
    ledgers = Path("captions/.exports")
    for number, ledger in enumerate(sorted(ledgers.glob("sidecars-*"))):
        ledger.rename(ledgers / f"sidecars-{number:016}.jsonl.gz")
    Path("folder/00000.txt").write_text("ohwx, My words.")
    with Path("folder/00002.txt").open("a") as file:
        file.write("\n")

    cli("edit", "folder", "--from-sidecars", "folder")
    rows = {row["key"]: row for row in exported("folder")}
    assert (rows["00000.jpg"]["captions"], rows["00002.jpg"]["edited"]) == (["My words."], False)
    assert "Kept" not in export("txt", "folder", "--prefix", "sks", name="folder").err
    assert [text[:5] for text in texts_in("folder").values()] == ["sks, "] * 4
    assert not list(ledgers.glob("sidecars-*"))
