"""The rows that an export delivers: chosen, shaped, and counted as they go by."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import tee
from typing import Protocol

from caption_assets.errors import CaptionAssetsError, UsageError
from caption_assets.exports.best_match import BestMatch
from caption_assets.exports.clips import ClipSuffixes, ExportedClip, needs_cutting
from caption_assets.exports.filtering import matching
from caption_assets.exports.notes import Notes
from caption_assets.exports.originals import original_files
from caption_assets.exports.shaping import Shaper, bare_affix, is_one_name
from caption_assets.exports.source_sidecars import SourceSidecars
from caption_assets.exports.templates import CaptionTemplate, stage_texts
from caption_assets.exports.trigger_words import EarlierTriggerWords
from caption_assets.media.clips import LocalClip
from caption_assets.media.info import PictureInfo
from caption_assets.media.video import is_clip
from caption_assets.settings.exports import ExportSettings
from caption_assets.settings.skipping import SKIP_REASONS
from caption_assets.sources import folders
from caption_assets.steps.base import Stage
from caption_assets.steps.column_types import TEXT
from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import Edits, EditState, PartialEdit, laid_over
from caption_assets.store.left_out import Copies, LeftOut
from caption_assets.store.sidecars import one_line
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry, ResultsTable

BY_CHOICE = "left_out"
"""The reason for a row that a person has left out of exports."""
_PROGRESS_SECONDS = 10
SOURCE_CHANGED = {"picture_changed", "file_changed", "source_changed"}


class Keyed(Protocol):
    """Anything that names a row."""

    @property
    def key(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Item:
    """One row as a format gets it."""

    entry: Entry
    captions: list[str]
    """Shaped. Only a row that is not captioned has none."""
    pictures: list[bytes] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)
    """The captions before the template and the shaping."""
    clip: ExportedClip | None = None
    """In place of `pictures`."""

    @property
    def key(self) -> str:
        return self.entry.record.key

    @property
    def line(self) -> str:
        """The caption for a format that takes one. Trainers read a second line as another."""
        return one_line(self.captions[0])


class ExportRows:
    """One export's rows. Each pass adds to the counts, so a second takes a second instance."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: ExportSettings,
        notify: Callable[[str], None],
        edits: EditState | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.settings = settings
        self.stage = _stage(snapshot, settings)
        self.notes = Notes()
        self.cautions: list[str] = []
        """Warnings about the export as a whole. `notes` are about particular rows and files."""
        self.statuses: Counter[str] = Counter()
        """Of every record read, chosen or not."""
        self.stand_ins: Counter[str] = Counter()
        """The same, for the rows that have an edit or an earlier caption in place of their own."""
        self.left_out: Counter[str] = Counter()
        self.delivered = 0
        self.notify = notify
        self.find_in_target: Callable[[PictureInfo], bytes | None] = lambda _: None
        """Gives a picture that an earlier export put in the target."""
        self.find_clip_in_target: Callable[[PictureInfo], LocalClip | None] = lambda _: None
        self.clip_suffixes: ClipSuffixes = None
        self.edits = edits or Edits(snapshot.dataset.storage).state()
        self.unwanted = LeftOut(self.edits.left_out, Copies(snapshot))
        self.unwanted_rows: dict[str, list[int]] = {}
        """By shard, the rows that were passed over because a person left them out."""
        self._shaper = Shaper(settings)
        self._earlier_words = EarlierTriggerWords(snapshot, settings)
        template = settings.template
        self._template = CaptionTemplate(template, snapshot, self.stage) if template else None
        self._is_caption_stage = self.stage is snapshot.recipe.caption_stage
        self._best_match = BestMatch(snapshot.recipe, self.stage) if settings.best_match else None
        _check_shaping(self.stage, settings)

    @cached_property
    def source_sidecars(self) -> SourceSidecars:
        return SourceSidecars(self.snapshot, self.notes, self.edits)

    def items(self, chunks: Iterable[Chunk] | None = None) -> Iterator[Item]:
        for entry in self._chosen(list(self.snapshot.chunks() if chunks is None else chunks)):
            item, is_cut = self.shaped(entry)
            self.delivered += 1
            if self._best_match and self._texts(entry) != self._own_texts(entry):
                self.notes.add("Took another text, which matches the picture better", item.key)
            if entry.edit is not None and self.settings.prefix and self._is_caption_stage:
                self._note_earlier_prefixes(item)
            if is_cut:
                self.notes.add("Over the length budget, and cut to fit", item.key)
            if item.captions or entry.record.status != "captioned":
                yield item
            elif self._is_caption_stage or stage_texts(entry, self.stage):
                self.leave_out(item, "empty_caption")
            else:
                self.leave_out(item, "when", "Left out, as a `when` kept the row from that stage")

    def shaped(self, entry: Entry) -> tuple[Item, bool]:
        """The row with its template, trigger words and length budget, and whether it was cut."""
        texts = self._texts(entry)
        if entry.edit is not None and (self.settings.prefix or self.settings.suffix):
            written = laid_over(entry.edit, ()).values()
            replaced = partial(self._earlier_words.replaced, entry.record)
            texts = [replaced(text) if text in written else text for text in texts]
        texts, filled = self._template.fill(entry, texts) if self._template else (texts, texts)
        shaped = [self._shaper.shape(text) for text in filled]
        item = Item(entry, [text for text, _ in shaped if text], bare=texts)
        return item, any(cut for _, cut in shaped)

    def _note_earlier_prefixes(self, item: Item) -> None:
        record, words = item.entry.record, self._earlier_words
        edit = words.taken_off(record, item.entry.edit or "")
        staying = {word for text in item.bare for word in words.found_in(record, text)}
        prefix = self.settings.prefix
        new = bare_affix(prefix) if is_one_name(prefix) else "NEW"
        for word in sorted(staying):
            change = self.snapshot.dataset.command("replace", word, new, "--key", "*")
            remark = f"An edit's sentence holds an earlier trigger word; `{change}` changes it"
            self.notes.add(remark, item.key)
        for word in sorted(set(words.found_in(record, edit)) - staying):
            self.notes.add(f"Put the new prefix in place of '{word}' in your caption", item.key)

    def _chosen(self, chunks: list[Chunk]) -> Iterator[Entry]:
        settings = self.settings
        is_loose = any(shard.kind == folders.KIND for shard in self.snapshot.shards)
        sidecars = self.source_sidecars if is_loose and self._is_caption_stage else None
        table = ResultsTable(self.snapshot, self.edits.captions, earlier=settings.use_earlier)
        found = self._counted(table.entries(chunks))
        if sidecars and settings.use_sidecars:
            found, sidecars = sidecars.laid_over(found, chunks), None
        found = (entry for entry in found if self._is_asked_for(entry))
        withdraw = self.snapshot.dataset.command("edit", "KEY", "--withdraw")
        hidden = f"An edit hides the model's caption from a later run; `{withdraw}` brings it back"
        put_back = self.snapshot.dataset.command("leave-out", "KEY", "--put-back")
        if settings.where:
            found = matching(found, settings.where, self.snapshot, self.stage, self._texts)
        for entry in found:
            if self.unwanted.has(entry.record):
                self.left_out[BY_CHOICE] += 1
                self.unwanted_rows.setdefault(entry.chunk.shard.id, []).append(entry.record.row)
                what = "No caption" if settings.format == "shards" else "Left out"
                self.notes.add(f"{what}, as you chose; `{put_back}` undoes it", entry.record.key)
                continue
            hides_newer = self.edits.hides_newer(entry.record, entry.stored_captions)
            if hides_newer and self._is_caption_stage:
                self.notes.add(hidden, entry.record.key)
            if sidecars and entry.captions:
                sidecars.count_unused(entry)
            yield entry
        if sidecars and settings.rows != "failed":
            sidecars.count_skipped(chunks)

    def _is_asked_for(self, entry: Entry) -> bool:
        if self.settings.rows == "captioned":
            return bool(self._texts(entry)) or entry.record.status == "captioned"
        return self.settings.rows in ("all", entry.record.status)

    def of_one_kind(self, *, clips: bool, others_need: str) -> Iterator[Item]:
        """Only the clips, or only the stills. `others_need` names the format for the rest."""
        remark = f"Left out, as a {'picture' if clips else 'clip'} needs --format {others_need}"
        for item in self.items():
            if is_clip(item.entry.record.pictures) == clips:
                yield item
            else:
                self.leave_out(item, "other_media", remark)

    def with_pictures(self, items: Iterable[Item]) -> Iterator[Item]:
        """Those whose pictures are still the ones that were captioned."""
        waiting, asked = tee(items)
        is_to_cut = partial(needs_cutting, suffixes=self.clip_suffixes)
        fetched = original_files(
            self.snapshot, (one.entry for one in asked), self.notify, is_to_cut
        )
        for original, item in zip(fetched, waiting, strict=True):
            if not original.problem:
                yield self._holding(item, original.pictures)
            elif original.problem.reason == "no_room":
                # Leaving the row out would remove its clip from the target.
                raise CaptionAssetsError(f"{item.key}: {original.problem.detail}.")
            elif copies := self._last_copies(item, original.problem.reason):
                self.notes.add("Kept the earlier copy, as the link no longer gives it", item.key)
                yield self._holding(item, copies)
            else:
                self.leave_out(item, original.problem.reason)

    def _holding(self, item: Item, files: Sequence[bytes | LocalClip]) -> Item:
        if files and isinstance(clip := files[0], LocalClip):
            return replace(item, clip=ExportedClip.of(clip, item.entry.record, self.clip_suffixes))
        return replace(item, pictures=[data for data in files if isinstance(data, bytes)])

    def _last_copies(self, item: Item, reason: str) -> Sequence[bytes | LocalClip]:
        """Once a link has died, the target may hold the only copy of its picture."""
        pictures = item.entry.record.pictures
        if reason == "opted_out" or not all(picture.url for picture in pictures):
            return []
        if is_clip(pictures):
            return list(filter(None, map(self.find_clip_in_target, pictures)))
        found = [data for picture in pictures if (data := self.find_in_target(picture))]
        return found if len(found) == len(pictures) else []

    def leave_out(self, item: Keyed, reason: str, remark: str = "", example: str = "") -> None:
        """Take back a row that `items` gave, and count it."""
        self.delivered -= 1
        self.left_out[reason] += 1
        if reason in SOURCE_CHANGED:
            remark = "Left out, as the picture has changed or gone since it was captioned"
        self.notes.add(remark or f"Left out for {reason}", example or item.key)

    def _counted(self, found: Iterable[Entry]) -> Iterator[Entry]:
        last_told = time.monotonic()
        for entry in found:
            # Their chunks count the rows that `skip` leaves out.
            self.statuses[entry.record.status] += entry.record.reason not in SKIP_REASONS
            self.stand_ins[entry.record.status] += bool(entry.captions)
            if time.monotonic() - last_told > _PROGRESS_SECONDS:
                last_told = time.monotonic()
                self.notify(f"{self.statuses.total():,} rows read")
            yield entry

    def _texts(self, entry: Entry) -> list[str]:
        texts, first = self._own_texts(entry), self.settings.prompt_index or 0
        return self._best_match.texts(entry, texts, first) if self._best_match else texts

    def _own_texts(self, entry: Entry) -> list[str]:
        if entry.edit is not None and self._is_caption_stage:
            if not isinstance(entry.edit, PartialEdit):
                return [entry.edit]
            laid = laid_over(entry.edit, entry.model_captions)
            return [text for at, text in laid.items() if self.settings.prompt_index in (None, at)]
        texts: Sequence[str | None] = entry.model_captions
        if entry.captions and not self._is_caption_stage:
            texts = stage_texts(entry, self.stage)
        if (index := self.settings.prompt_index) is not None:
            texts = texts[index : index + 1]
        return [text for text in texts if text is not None]


def _check_shaping(stage: Stage, settings: ExportSettings) -> None:
    if stage.schema == TEXT:
        return
    for name in ("prefix", "suffix", "max_words", "max_clip_tokens", "max_characters"):
        if getattr(settings, name):
            raise UsageError(
                f"Stage '{stage.name}' writes JSON, which --{name.replace('_', '-')} would break. "
                "Leave that out, or choose a stage that writes text with --stage."
            )


def _stage(snapshot: Snapshot, settings: ExportSettings) -> Stage:
    stages, wanted = snapshot.recipe.stages, settings.stage or snapshot.recipe.caption_stage.name
    named = [stage for stage in stages if wanted in (stage.name, stage.field)]
    if not named:
        raise UsageError(
            f"{snapshot.name} has no stage '{settings.stage}'. "
            f"Its stages: {', '.join(stage.name for stage in stages)}."
        )
    stage = named[-1]
    prompts = stage.output_count
    if (settings.prompt_index or 0) >= prompts:
        raise UsageError(
            f"Stage '{stage.name}' has {prompts} prompt(s), and --prompt-index counts from 0."
        )
    return stage
