"""Applies today's quality rules to stored captions. It calls no model."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply
from caption_assets.media.video import is_clip
from caption_assets.pipeline.repeats import Place, RepeatWatch, flag_stored
from caption_assets.review.current import Current
from caption_assets.review.redo import Marked, discarded, next_redo_number
from caption_assets.review.replaced_records import keep_replaced
from caption_assets.review.selection import Query
from caption_assets.steps.chat.stage import ChatStage
from caption_assets.steps.plan import Recipe
from caption_assets.store.edits import BY_HAND, EditBatch, next_generation
from caption_assets.store.records import AWAITS_REDO, DRAFT, Output, Record, flags_of
from caption_assets.store.snapshot import Snapshot


@dataclass
class Rechecked(Marked):
    """The counts from checking stored captions again.

    `rows` and `last` are of the rows that were made missing. Edited rows are only counted.
    """

    checked: int = 0
    cleaned: int = 0
    rejected: int = 0
    repeated: int = 0
    left_for_later_stages: int = 0


def recheck(snapshot: Snapshot, query: Query, notify: Callable[[str], None]) -> Rechecked:
    found, number = Rechecked(), 0
    checker, watch = _RowChecker(snapshot.recipe, found), RepeatWatch(snapshot.recipe)
    now = Current(snapshot)
    for table in now.tables():
        changed: list[Record] = []
        replaced: list[Record] = []
        repeating: list[Place] = []
        for entry in table.entries(query.rows_of(table, now)):
            old = entry.record
            found.edited += entry.edit is not None
            if entry.edit is not None or old.status != "captioned" or BY_HAND in old.flags:
                continue
            record = checker.checked(old)
            if record is not old:
                # A higher number makes reuse prefer these outputs to the ones that they replace.
                number = number or next_redo_number(snapshot, notify)
                changed.append(replace(record, redo=number))
                replaced.append(old)
            if record.status != "captioned":
                found.rows, found.last = found.rows + 1, entry
                continue
            flagged, earlier = watch.see(table.chunk, record)
            if flagged is not record:
                repeating += [*earlier, (table.chunk, record.row)]
        if changed:
            if not found.number:
                action = "Applied today's quality rules to the captions"
                found.number = now.log(EditBatch(captions={}, action=action, redo=number))
            keep_replaced(snapshot, number, table.chunk, replaced)
            snapshot.results.commit(changed)
        flag_stored(snapshot.results, repeating)
        found.repeated += len(set(repeating))
    return found


class _RowChecker:
    """Judges one row's outputs as new replies, and counts the outcome."""

    def __init__(self, recipe: Recipe, found: Rechecked) -> None:
        self._found = found
        self._stages = {s.name: s for s in recipe.stages if isinstance(s, ChatStage)}
        self._feeds_a_model: set[str] = set()
        self._feeds_a_function: set[str] = set()
        for index, stage in enumerate(recipe.stages):
            names = set(stage.template_names)
            for later in recipe.stages[index + 1 :]:
                if later.is_judge or not later.uses_engine:
                    self._feeds_a_function.add(stage.name)
                    names.update(later.template_names)
                elif later.settings.when or names.intersection(later.names_read()):
                    self._feeds_a_model.add(stage.name)

    def checked(self, record: Record) -> Record:
        """The same record, or its next generation: cleaned, or missing if a step must run again."""
        found, passing, cleaned, is_left = self._found, [], set(), False
        for index, old in enumerate(record.outputs):
            position = sum(other.stage == old.stage for other in record.outputs[:index])
            name = old.stage.removesuffix(DRAFT)
            if name != old.stage:
                prompts = [other.prompt for other in record.outputs if other.stage == name]
                position = prompts.index(old.prompt) if old.prompt in prompts else 0
            if (new := self._judged(old, position, is_clip(record.pictures))) is None:
                continue
            if new.text != old.text and name not in self._feeds_a_model:
                cleaned.add(name)
                passing.append(new)
            else:
                is_left |= new.text != old.text
                passing.append(old)
        is_rejected = len(passing) < len(record.outputs)
        found.checked += 1
        found.rejected += is_rejected
        found.cleaned += bool(cleaned) and not is_rejected
        found.left_for_later_stages += is_left and not is_rejected
        if is_rejected or cleaned & self._feeds_a_function:
            missing = discarded(record, record.redo)
            reusable = [replace(o, flags=_without(o.flags, AWAITS_REDO)) for o in passing]
            return replace(missing, outputs=(*reusable, *missing.outputs))
        if not cleaned:
            return record
        flags = set(record.flags).difference(*(output.flags for output in record.outputs))
        flags = flags.union(flags_of(passing)) - {AWAITS_REDO}
        return next_generation(replace(record, outputs=tuple(passing), flags=tuple(sorted(flags))))

    def _judged(self, old: Output, position: int, of_clip: bool) -> Output | None:
        stage = self._stages.get(old.stage.removesuffix(DRAFT))
        if stage is None or old.text is None:
            return old
        own = stage.settings
        texts = old.prompt, own.system, own.rules.retry_prompt
        call = Call(*texts, old.fingerprint, position, is_clip=of_clip and not own.text_only)
        verdict = stage.judge(Reply(old.raw or old.text, old.finish_reason), call)
        if verdict.fault:
            return None
        flags = tuple(dict.fromkeys([*verdict.flags, *old.flags]))
        raw = verdict.raw if verdict.raw != verdict.text else None
        return replace(old, text=verdict.text, raw=raw, flags=flags)


def _without(flags: tuple[str, ...], unwanted: str) -> tuple[str, ...]:
    return tuple(flag for flag in flags if flag != unwanted)
