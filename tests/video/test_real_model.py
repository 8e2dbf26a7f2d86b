"""Real clips through the real model on the CPU. `test_real_models.py` sends them to vLLM too."""

from pathlib import Path

import pytest

from tests.local_engines.runs import command, exported
from tests.video.clips import check_real_clips, link_real_clips

pytestmark = [pytest.mark.heavy, pytest.mark.real_model, pytest.mark.timeout(1800)]


def test_the_flower_and_the_bottles_are_named(shared_data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    link_real_clips(shared_data, "clips")
    Path("recipe.yaml").write_text("video: {max_frames: 3}\n")
    said = command("run", "clips", "--config", "recipe.yaml")
    check_real_clips({row["key"]: row["captions"][0] for row in exported("clips")}, said)
