"""What the product writes is never read back as a part of the source."""

import fsspec

from tests.sources.reading import parquet_of
from tests.support.cli import cli, status
from tests.support.datasets import added


def test_a_named_export_inside_a_bucket_source_adds_no_rows(endpoint, tmp_path):
    root = f"memory://{tmp_path.name}"
    files = fsspec.filesystem("memory")
    files.pipe_file(f"{root}/a.parquet", parquet_of([1, 2]))
    added(root, endpoint, exports={"copy": {"to": f"{root}/out", "format": "shards"}})
    files.pipe_file(f"{root}/out/a.parquet", parquet_of([1, 2]))
    cli("add", "set")
    assert status("set")["total"] == 2
