"""The cpu engine's default model, which only new datasets take."""

import pytest

from caption_assets import api
from caption_assets.engines.local.models import CPU_MODEL, SMALL_CPU_MODEL
from tests.support.cli import cli
from tests.support.pictures import write_folder


@pytest.mark.parametrize("loses_its_line", [False, True])
def test_a_dataset_keeps_the_smaller_default_and_its_recipe(tmp_path, loses_its_line):
    photos = write_folder(tmp_path / "photos", [1])
    before = api.add(photos, name="old", engine="cpu", model=SMALL_CPU_MODEL).snapshot
    if loses_its_line:
        saved = before.dataset.saved_settings()
        before.dataset.save_settings({key: saved[key] for key in saved.keys() - {"model"}})
    cli("add", "old")
    after = api.load("old").snapshot
    assert (after.settings.model, after.recipe.id) == (SMALL_CPU_MODEL, before.recipe.id)
    assert api.add(photos, name="new", engine="cpu").snapshot.settings.model == CPU_MODEL
