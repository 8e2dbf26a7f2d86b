"""What `--template` and `--column` can name of a row, and a template filled in with that."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.sources import zips
from caption_assets.sources.zips.reader import zip_name
from caption_assets.steps.base import NULL, Stage
from caption_assets.steps.chat.presets import preset_of
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.templates import KEY_COLUMNS, as_text, key_columns, names_in, render
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_EMPTY = "\0"
_CAPTION = "\1"
"""Stands for a caption, and equals no part of one."""
_LAST_STOP = re.compile(r"(\w\w)\.\s*\Z")
"""Models often end a list of tags as they would a sentence. That of `U.S.` stays."""
_EMPTY_WITH_SEPARATOR = re.compile(rf"[\s,;]*{_EMPTY}[\s,;{_EMPTY}]*\Z|{_EMPTY}[\s,;.]*")


class RowValues:
    """The names that a prompt has, and `caption`. A source's own `caption` is `source_caption`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._stages = snapshot.recipe.stages
        self._settings = snapshot.settings
        own = snapshot.manifest.listing.columns
        self._source = {f"source_{name}": name for name in own} | {name: name for name in own}
        staged = [name for stage in self._stages for name in stage.template_names]
        self._choices = ["caption", *KEY_COLUMNS, *(stage.field for stage in self._stages), *own]
        self._names = {*self._choices, *staged, *self._source}

    def check(self, names: Iterable[str], flag: str, more: Iterable[str] = ()) -> None:
        if unknown := sorted(set(names) - self._names - set(more)):
            raise UsageError(
                f"{flag} names '{unknown[0]}', but no column or stage has that name. "
                f"Choose from: {', '.join(dict.fromkeys([*self._choices, *more]))}."
            )

    def check_braces(self, template: str, flag: str, more: Iterable[str] = ()) -> None:
        """`{caption}` would be written into every row just as it stands."""
        for name in re.findall(r"\{ ?(\w+) ?\}", template):
            if name in self._names or name in more:
                raise UsageError(f"{flag} has {{{name}}}. For its value, write {{column:{name}}}.")

    def of(self, entry: Entry) -> dict[str, Any]:
        """All but `caption`, which the caller has."""
        shard, metadata = entry.chunk.shard, entry.metadata
        folder = zip_name(shard) if shard.kind == zips.ZIP.kind else ""
        values: dict[str, Any] = {
            **key_columns(entry.record.key, self._settings.source.location, folder),
            **{name: metadata.get(own) for name, own in self._source.items()},
        }
        if self._settings.subject:
            values["subject"] = self._settings.subject.strip()
        for stage in self._stages:
            texts = stage_texts(entry, stage)
            values |= stage.template_values(texts) | {stage.field: stage.value(texts)}
        return values


class CaptionTemplate:
    """An export's `template`. The exported stage's name means `caption`, so that edits show."""

    def __init__(self, template: str, snapshot: Snapshot, stage: Stage) -> None:
        self._template = template
        self._values = RowValues(snapshot)
        self._field = stage.field
        names = names_in(template)
        if not names:
            raise UsageError(
                "--template names no column, so every row would get the same text. Write it as in "
                '"{column:subject}, {column:caption}".'
            )
        self._values.check(names, "--template")
        self._values.check_braces(template, "--template")
        self._has_caption = not {"caption", stage.field}.isdisjoint(names)
        self._tag_fields = {
            one.field
            for one in snapshot.recipe.stages
            if one is not stage and one.field in names and _gives_tags(one)
        }

    def fill(self, entry: Entry, captions: list[str]) -> tuple[list[str], list[str]]:
        """The captions as they stand in the texts, and the texts.

        There is one text for each caption, or one in all if the template has no place for them.
        """
        values = self._values.of(entry)
        if not self._has_caption:
            return captions, [self._text(values, "") for _ in captions[:1]]
        # A hand-written caption often begins with the very trigger word that the template does.
        trigger = _items(self._text(values, _CAPTION))[0]
        captions = [_without_first_item(caption, trigger) for caption in captions]
        return captions, [self._text(values, caption) for caption in captions]

    def _text(self, values: Mapping[str, Any], caption: str) -> str:
        """A stage's tag is left out where the rest of the text lists it too."""
        values = {**values, "caption": caption, self._field: caption}
        if self._tag_fields:
            rest = filled(self._template, values | dict.fromkeys(self._tag_fields))
            listed = {item.casefold() for item in _items(rest)}
            for field in self._tag_fields:
                values[field] = _LAST_STOP.sub(r"\1", as_text(values[field]))
                tags = _items(values[field])
                if len(new := [tag for tag in tags if tag.casefold() not in listed]) < len(tags):
                    values[field] = new
        return filled(self._template, values)


def _gives_tags(stage: Stage) -> bool:
    return stage.schema == TEXT and [*map(preset_of, stage.settings.prompts)] == ["tags"]


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _without_first_item(caption: str, item: str) -> str:
    first, _, rest = caption.partition(",")
    return rest.strip() if first.strip().casefold() == item.casefold() else caption


def filled(template: str, values: Mapping[str, Any]) -> str:
    """An empty value takes its comma with it."""
    texts = {name: as_text(values.get(name)).strip() or _EMPTY for name in names_in(template)}
    return _EMPTY_WITH_SEPARATOR.sub("", render(template, texts)).strip()


def stage_texts(entry: Entry, stage: Stage) -> list[str | None]:
    """What the stage gave for the row. There is nothing if a `when` kept the row from it."""
    own = (output for output in entry.stage_outputs if output.stage == stage.name)
    return [None if NULL in output.flags else output.text for output in own]
