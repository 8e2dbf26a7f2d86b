"""A new dataset never starts in the folder of one whose removal was interrupted."""

from pathlib import Path

import pytest

from caption_assets.errors import UsageError
from caption_assets.maintenance import removal
from tests.support.cli import cli, status
from tests.support.datasets import added, captioned
from tests.support.pictures import write_folder
from tests.trust.printed import printed_command


def test_add_names_the_rm_that_clears_the_way(endpoint):
    dataset = captioned(write_folder(Path("photos"), range(2)), endpoint).dataset
    removal.begin_departure(dataset)
    dataset.storage.delete([*dataset.manifest_paths(), "dataset.yaml"])

    with pytest.raises(UsageError, match="only partly removed") as refusal:
        added("photos", endpoint)
    assert not Path(dataset.settings_path).exists()
    cli(*printed_command(str(refusal.value), "again"), "--yes")
    added("photos", endpoint)
    assert status("set")["missing"] == 2
