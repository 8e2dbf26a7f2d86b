"""The Hub's dataset card: where the pictures came from, and how the captions were made."""

import io
import re

from ruamel.yaml import YAML

from caption_assets.exports.described import without_folders
from caption_assets.exports.rows import ExportRows
from caption_assets.sources.locations import HUB, HubLocation, default_name
from caption_assets.steps.base import Stage

DATA = "data"
_IMAGE_TASKS = ["image-to-text", "text-to-image"]
_VIDEO_TASKS = ["video-text-to-text", "text-to-video"]
_SHAPING = {
    *("prefix", "suffix", "stage", "prompt_index", "where", "best_match"),
    *("max_words", "max_clip_tokens", "max_characters"),
}


def card(rows: ExportRows, repo: str, uploaded: int) -> str:
    """It holds no date, so that the same captions give the same card."""
    snapshot = rows.snapshot
    is_video = snapshot.manifest.listing.media == "video"
    front: dict[str, object] = {
        "task_categories": _VIDEO_TASKS if is_video else _IMAGE_TASKS,
        "annotations_creators": ["machine-generated"],
        "tags": ["synthetic", "caption-assets"],
        "configs": [
            {
                "config_name": "default",
                "data_files": [{"split": "train", "path": f"{DATA}/*/*.parquet"}],
            }
        ],
    }
    corrected = "A person has corrected only those of the rows marked `edited`."
    if rows.settings.format == "shards":
        # Shards keep their names, by which `datasets` finds them and their splits.
        del front["configs"]
        corrected = "The files are the source's own, with the captions added."
    chunks = list(snapshot.chunks())
    counts = {
        "in the source": sum(chunk.total for chunk in chunks),
        "captioned": rows.statuses["captioned"],
        "failed": rows.statuses["failed"],
        "skipped by a filter": sum(chunk.skipped for chunk in chunks) + rows.statuses["skipped"],
    }
    total, *parts = counts.values()
    counts |= {"not yet captioned": total - sum(parts), "captions in this dataset": uploaded}
    sections = [
        f"---\n{_yaml(front)}---",
        f"# {repo.partition('/')[2]}",
        f"The captions are model-written, and can be wrong. {corrected} "
        "The source's own licence and terms apply to the pictures.",
        "## Source",
        _block(_source(rows)),
        "## Rows",
        "| rows | count |\n|---|---:|\n" + "\n".join(f"| {k} | {n:,} |" for k, n in counts.items()),
        "## Models and prompts",
        _block([_stage(stage) for stage in snapshot.recipe.stages]),
    ]
    if shaping := rows.settings.model_dump(include=_SHAPING, exclude_defaults=True):
        sections += ["## Shaping", _block(shaping)]
    return "\n\n".join(sections) + "\n"


def _source(rows: ExportRows) -> dict[str, str]:
    """A path or a bucket's name is nobody else's business, so only its last part is given."""
    source = rows.snapshot.settings.source
    on_hub = source.location.startswith(HUB)
    facts = {
        "source": HubLocation.parse(source.location).repo
        if on_hub
        else default_name(source.location),
        "revision": rows.snapshot.manifest.listing.revision,
        "subset": source.subset,
        "split": source.split,
        "where": rows.snapshot.settings.where,
    }
    return {name: value for name, value in facts.items() if value}


def _stage(stage: Stage) -> dict[str, object]:
    facts = stage.settings.model_dump(
        mode="json",
        include={
            "name",
            "python",
            "when",
            "model",
            "model_revision",
            "system",
            "prompts",
            "sampling",
            *("kind", "of", "threshold", "on_fail", "best_of"),
        },
        exclude_defaults=True,
    )
    if "model" in facts:
        facts["model"] = without_folders(facts["model"])
    if adapter := stage.settings.adapter:
        facts["adapter"] = without_folders(adapter.path)
    return {"name": stage.name} | facts


def _yaml(value: object) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 100_000
    writer.dump(value, text)
    return text.getvalue()


def _block(value: object) -> str:
    """Prompts stay text, whatever Markdown or HTML they hold."""
    text = _yaml(value)
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}yaml\n{text}{fence}"
