"""Real photographs through real models, from the command line."""

import json
import os
import re
import shutil
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

from caption_assets.engines.local.models import SMALL_CPU_MODEL
from tests.local_engines.runs import command, exported
from tests.support.cli import status
from tests.support.vllm import REAL_ENGINE, real_environment
from tests.video.clips import REAL_SUBJECTS, check_real_clips, link_real_clips

pytestmark = [pytest.mark.heavy, pytest.mark.real_model, pytest.mark.timeout(1800)]

SCHEMA = {
    "type": "object",
    "properties": {"place": {"enum": ["indoors", "outdoors"]}, "animal": {"type": "boolean"}},
    "required": ["place", "animal"],
    "additionalProperties": False,
}


def subjects_named(captions, shared_data, clips=0):
    keywords = json.loads((shared_data / "keywords.json").read_text("utf-8"))["keywords"]
    # A reply that breaks a rule is sampled again, so a row may fail. It then names nothing.
    tally = status("photos")
    assert (tally["captioned"], tally["missing"]) == (len(captions), 0)
    assert tally["total"] == len(keywords) + clips
    return sum(
        bool(re.search(rf"\b({'|'.join(keywords[key])})(s|es)?\b", caption, re.IGNORECASE))
        for key, caption in captions.items()
        if key not in REAL_SUBJECTS
    )


def processes_left():
    """Whatever this test started inherited its cache folder."""
    cache = os.environ["CAPTION_ASSETS_CACHE"]
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("CAPTION_ASSETS_CACHE") == cache
        and process.pid != os.getpid()
    ]


def test_with_no_flag_and_no_gpu_most_subjects_are_named(shared_data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "fallback" in command("run", shared_data / "photos")
    assert processes_left() == []
    captions = {row["key"]: row["captions"][0] for row in exported("photos")}
    assert subjects_named(captions, shared_data) >= 15, captions


def test_the_default_cpu_model_gives_tags_and_a_sentence_with_the_name(shared_data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    Path("train/10_ohwx").mkdir(parents=True)
    Path("train/10_ohwx/a.png").symlink_to(shared_data / "photos" / "chelsea.png")
    stages = [{"name": "tags", "preset": "tags"}, {"name": "sentence", "preset": "character"}]
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": stages}), "utf-8")
    command("run", "train", "--config", "recipe.yaml")
    (row,) = exported("train")
    tags = row["outputs"]["tags"][0].split(", ")
    assert "cat" in tags and len(tags) >= 3, tags
    assert re.fullmatch(r"ohwx is( \S+){2,}", row["captions"][0])


def test_real_vllm_names_most_subjects_and_keeps_to_a_schema(shared_data, monkeypatch):
    for name, value in (real_environment() | {"CUDA_VISIBLE_DEVICES": "-1"}).items():
        monkeypatch.setenv(name, value)
    # Text-only, because the pictures are the slow part on a CPU.
    facts = {"prompt": "Classify: {column:caption}", "json_schema": SCHEMA, "text_only": True}
    stages = [{"name": "caption"}, {"name": "facts", "sampling": {"max_tokens": 96}, **facts}]
    config = {"engine": REAL_ENGINE, "model": SMALL_CPU_MODEL, "stages": stages}
    Path("recipe.yaml").write_text(yaml.safe_dump(config | {"video": {"max_frames": 3}}), "utf-8")
    # Clips come along, since the server takes minutes to start.
    shutil.copytree(shared_data / "photos", "photos", copy_function=os.symlink)
    Path("photos").chmod(0o755)
    link_real_clips(shared_data, "photos")

    said = command("run", "photos", "--config", "recipe.yaml", "--media", "all")
    assert said.count("Loading") == 1
    assert processes_left() == []
    outputs = {row["key"]: row["outputs"] for row in exported("photos")}
    captions = {key: fields["caption"][0] for key, fields in outputs.items()}
    assert subjects_named(captions, shared_data, clips=3) >= 15, captions
    check_real_clips(captions, said)
    # Left to itself, vLLM lets a model pad its JSON with blanks up to the token limit.
    assert not {"cut_off", "invalid_json"} & status("photos")["reasons"].keys()
    for fields in outputs.values():
        jsonschema.validate(json.loads(fields["facts"][0]), SCHEMA)
