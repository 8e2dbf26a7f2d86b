"""`replace`: put one phrase for another, by a rule over all captions or in chosen rows."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot, with_shared_flags
from caption_assets.cli.output import notify, say
from caption_assets.cli.row_flags import (
    CHOOSE,
    DryRunFlag,
    RowFlags,
    rewrite_rows,
    show_preview,
)
from caption_assets.errors import UsageError
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.review.current import Current


@command("replace", "Look and correct", 'photos "a woman" ohwx')
@with_shared_flags
def replace(
    rows: RowFlags,
    name: NameArgument,
    old: Annotated[
        str | None, Argument(metavar="OLD", help="Whole words, in any case. Omit to list rules.")
    ] = None,
    new: Annotated[str | None, Argument(metavar="NEW", help='Give "" to remove them.')] = None,
    withdraw: Annotated[bool, Option("--withdraw", help="Undo the rule for OLD.")] = False,
    regex: Annotated[
        bool, Option("--regex", help="OLD is a regular expression. For chosen rows only.")
    ] = False,
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
) -> None:
    """Replace a phrase in the model's captions, now and later, or as edits of chosen rows."""
    from caption_assets.review.bulk import replacing
    from caption_assets.review.current import Current
    from caption_assets.review.rules import preview_rule, set_rule
    from caption_assets.store.replacements import load_replacements

    now = Current(open_snapshot(name, store))
    if old is None and not (withdraw or rows):
        rules = load_replacements(now.snapshot.dataset.storage)
        for one, other in rules.items():
            say(f"{one!r} becomes {other!r}")
        if not rules:
            say(f"{now.snapshot.name} has no replacements.")
    elif not (old and old.strip()) or withdraw == (new is not None):
        raise UsageError('Give a phrase, and then either its replacement, "" or --withdraw.')
    elif new is None:
        if rows or dry_run:
            raise UsageError("--withdraw takes only the phrase of a rule. For rows, use `undo`.")
        say(set_rule(now, old, None).message)
    elif rows:
        rewrite_rows(now, rows.entries(now), replacing(old, new, regex=regex), dry_run=dry_run)
    elif regex:
        raise UsageError(f"A rule takes whole words, so --regex needs rows. {CHOOSE}")
    elif dry_run:
        show_preview(preview_rule(now, old, new))
    else:
        _add(now, old, new)


def _add(now: "Current", old: str, new: str) -> None:
    from caption_assets.review.bulk import checked_phrase
    from caption_assets.review.rules import set_rule
    from caption_assets.store.edits import laid_over
    from caption_assets.store.replacements import Replacements, phrase_pattern

    old, new = checked_phrase(old), checked_phrase(new)
    set_rule(now, old, new)
    rules = Replacements.of(now.snapshot)
    others = Replacements({a: b for a, b in rules.rules.items() if a != old})
    changed = edited = 0
    for entry in now.results.entries():
        texts = [one.text or "" for one in entry.record.outputs if one.stage in rules.stages]
        changed += any(rules.apply(text) != others.apply(text) for text in texts)
        edited += any(map(phrase_pattern(old).search, laid_over(entry.edit, ()).values()))
    command = now.snapshot.dataset.command
    say(f"{old!r} becomes {new!r} in {counted(changed, 'row')}, and in later captions.")
    if edited:
        notify(
            f"Your own words stay as you wrote them, in {counted(edited, 'edit')} with {old!r}. "
            f"To change those too: {command('replace', old, new, '--match', old)}"
        )
    notify(f"To undo it: {command('replace', old, '--withdraw')}")
