"""`try`: a few captions and an estimate, before the big run."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import PRESETS_HELP, DatasetFlags, with_shared_flags
from caption_assets.cli.output import notify, one_line, printable, say
from caption_assets.units import about_dollars, counted, duration

if TYPE_CHECKING:
    from caption_assets.review.trial import RecipeOutcome, Tryout

_PANEL = "Side by side (each can be repeated)"
_CAVEAT = (
    "Estimates scale up this sample, and leave out loading the model, reading the source and "
    "captions that a run would reuse. A run that keeps more requests in flight is often quicker."
)


@command("try", "Caption", './photos --preset short --preset tags --prompt "Name the subject."')
@with_shared_flags
def try_(
    flags: DatasetFlags,
    model: Annotated[
        list[str] | None,
        Option(help="A Hub name, a folder, or the endpoint's name.", rich_help_panel=_PANEL),
    ] = None,
    prompt: Annotated[
        list[str] | None, Option(help="A prompt, for every model.", rich_help_panel=_PANEL)
    ] = None,
    preset: Annotated[list[str] | None, Option(help=PRESETS_HELP, rich_help_panel=_PANEL)] = None,
    count: Annotated[int, Option(min=1, max=200, help="How many rows to caption.")] = 8,
    seed: Annotated[int, Option(help="Another number gives other rows.")] = 0,
    to: Annotated[
        Path | None, Option(metavar="FILE", help="The page to write. By default, NAME-try.html.")
    ] = None,
) -> None:
    """Caption a few rows from all over a source, and estimate the whole job. Saves no dataset."""
    from caption_assets.intake.configure import configure
    from caption_assets.review.pages import check_target, write_page
    from caption_assets.review.trial import run_trial
    from caption_assets.store.datasets import Store

    store, notices = Store(flags.store), list[str]()
    variants = _variants(flags, model or [], prompt or [], preset or [])
    configured = [configure(store, variant.request(), notices.append) for variant in variants]
    for notice in dict.fromkeys(notices):
        notify(notice)
    dataset = configured[0][0]
    target = to or Path(f"{dataset.name}-try.html")
    check_target(target)
    trial = run_trial(dataset, [values for _, values in configured], count, seed, notify)
    _show(trial)
    write_page(target, _page(dataset.name, trial))
    say(f"With the pictures: {target}")
    records = (record for outcome in trial.outcomes for record in outcome.records.values())
    raise Exit(int(not any(record.status == "captioned" for record in records)))


def _variants(
    flags: DatasetFlags, models: list[str], prompts: list[str], presets: list[str]
) -> list[DatasetFlags]:
    asks = [dataclasses.replace(flags, preset=each) for each in dict.fromkeys(presets)]
    asks += [dataclasses.replace(flags, prompt=[each]) for each in dict.fromkeys(prompts)]
    asks = asks or [flags]
    return [dataclasses.replace(a, model=m) for m in dict.fromkeys(models) for a in asks] or asks


def _show(trial: "Tryout") -> None:
    say(_heading(trial))
    for position, row in enumerate(trial.sample.rows):
        say(f"\n{one_line(row.key)}", style="bold")
        for number, outcome in enumerate(trial.outcomes, 1):
            record = outcome.records[position]
            mark = f"  [{number}]" if len(trial.outcomes) > 1 else " "
            for output in outcome.shown(position):
                field = f"{output.field}: " if len(outcome.stages) > 1 else ""
                flags = f" ({', '.join(output.flags)})" if output.flags else ""
                say(f"{mark} {field}{' '.join(printable(output.text or '').split())}{flags}")
            if record.reason:
                say(f"{mark} {record.reason}: {one_line(record.detail or '')}", style="red")
    for number, outcome in enumerate(trial.outcomes, 1):
        stages = [stage.settings for stage in outcome.stages]
        asked = "; ".join(
            s.python or f"{s.model}: {one_line(' / '.join(s.prompts), 80) or s.kind}"
            for s in stages
        )
        say(f"\n[{number}] {asked}", style="bold")
        say(f"    {_estimate(trial, outcome)}")
    say(f"\n{_CAVEAT}")


def _page(name: str, trial: "Tryout") -> str:
    from caption_assets.media.clips import stills
    from caption_assets.review.pages import render
    from caption_assets.review.thumbnails import shrunk

    return render(
        "trial.html",
        name=name,
        trial=trial,
        heading=_heading(trial),
        caveat=_CAVEAT,
        estimates=[_estimate(trial, outcome) for outcome in trial.outcomes],
        thumbnails=[shrunk(stills(row.pictures)) for row in trial.sample.rows],
    )


def _heading(trial: "Tryout") -> str:
    return f"A trial of {len(trial.sample.rows):,} of {_population(trial)}."


def _population(trial: "Tryout") -> str:
    return ("" if trial.sample.exact else "about ") + counted(trial.sample.population, "row")


def _estimate(trial: "Tryout", outcome: "RecipeOutcome") -> str:
    time = "too few rows reached the model to time it"
    if outcome.seconds is not None:
        in_flight = counted(outcome.in_flight, "request")
        time = f"about {duration(outcome.seconds * trial.scale)} with {in_flight} in flight"
    tokens = "no token counts were reported"
    spent = outcome.spent
    if spent.prompt_tokens or spent.completion_tokens:
        read, written = (
            f"{float(f'{count * trial.scale:.2g}'):,.0f}"
            for count in (spent.prompt_tokens, spent.completion_tokens)
        )
        tokens = f"about {read} prompt and {written} completion tokens"
    cost = ""
    if spent.replies > spent.local and spent.cost is not None:
        cost = f" That costs {about_dollars(spent.cost * trial.scale)}."
    elif spent.replies > spent.local:
        cost = f" The cost is unknown{'; engine.price gives a price' if spent.unpriced else ''}."
    return f"For {_population(trial)}: {time}; {tokens}.{cost}"
