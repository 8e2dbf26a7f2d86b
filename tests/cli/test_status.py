from pathlib import Path

from tests.support.cli import cli, status
from tests.support.datasets import added, captioned, result_files
from tests.support.pictures import write_parquet


def test_a_damaged_file_is_reported_once_until_it_is_set_aside(endpoint):
    source = write_parquet(Path("a.parquet"), range(8))
    captioned(source, endpoint, chunk_size=4)
    assert status("set")["damaged"] == []
    assert "damaged" not in cli("status", "set").text

    bad = result_files()[1]
    bad.write_bytes(bad.read_bytes()[:-1])
    added(source, endpoint, chunk_size=2)
    for _counted_and_then_cached in range(2):
        found = status("set")
        assert found["missing"] == 4
        assert [Path("captions/set", path) for path in found["damaged"]] == [bad]
    shown = " ".join(cli("status", "--store", "captions", code=1).out.split())
    assert "damaged: 1 result file," in shown
    assert "caption-assets verify set --store captions" in shown
    listing = cli("status", "set", "--missing", code=1)
    assert (len(listing.out.splitlines()), "verify" in listing.err) == (4, True)

    cli("verify", "set", code=1)
    assert (status("set")["damaged"], status("set")["missing"]) == ([], 4)
