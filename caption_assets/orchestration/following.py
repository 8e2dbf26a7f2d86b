"""Following a source: which settings go into force, the new manifest, and the source's checks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from caption_assets.errors import Alert, UnreadableFile, UsageError
from caption_assets.orchestration.binding import Binding, source_key
from caption_assets.orchestration.names import READABLE, SETTINGS_APPLIED, UNATTENDED_TAG
from caption_assets.orchestration.reports import table
from caption_assets.orchestration.step import Step
from caption_assets.store.datasets import Dataset
from caption_assets.store.declared import declared_in, declared_model, mark_as_declared
from caption_assets.store.snapshot import Snapshot

_Values = dict[str, Any]
_NOBODY_ASKED = {
    UNATTENDED_TAG,
    "dagster/auto_materialize",
    "dagster/schedule_name",
    "dagster/sensor_name",
}
_AN_INSTANT = 1e-3
"""With any time to settle, a listing leaves out a file that it cannot read, and goes on."""
_MOST_FILES = 100


@dataclass(frozen=True)
class Followed:
    """What a listing of the source found."""

    unreadable: Sequence[str] = ()
    pending: Sequence[str] = ()

    def evaluations(self, name: str) -> list[dg.AssetCheckEvaluation]:
        return [readable_check(name, self.unreadable), settings_check(name, self.pending)]


def follow(step: Step, settle_seconds: float = 0, *, commit: bool = True) -> Followed:
    """List the source. Only a run that a person started applies a change of the recipe."""
    from caption_assets.intake.pending import without_pending
    from caption_assets.intake.sync import draft, sync

    dataset, declaration = step.dataset, step.binding.declaration
    unreadable: list[str] = []

    def notify(text: str) -> None:
        if isinstance(text, UnreadableFile) and text not in unreadable:
            unreadable.append(text)
        step.notify(text)

    # Whatever a sensor saw is settled after this wait, or else has changed and will be seen anew.
    time.sleep(settle_seconds := max(settle_seconds, _AN_INSTANT))
    latest = dataset.latest_manifest()
    pending: list[str] = []
    engine = step.engine.overrides()
    is_unattended = bool(_NOBODY_ASKED & step.context.run.tags.keys())
    if latest and declaration and commit:
        _check_takeover(dataset, declaration.origin, is_unattended, notify)
    if latest and (is_unattended or not commit):
        values, pending = _wanted_and_pending(step.binding, dataset, engine)
        if pending:
            values = without_pending(latest, values)
            notify(Alert(_describe_pending(dataset.name, pending)))
    else:
        values = _wanted(step.binding, dataset, engine, notify)
    if not commit:
        draft(dataset, values, latest, notify, settle_seconds)
        return Followed(unreadable, pending)
    # A declaration is safe in its own file, but dataset.yaml is the only home of a pending edit.
    save = bool(declaration) or not pending
    sync(dataset, values, notify, settle_seconds=settle_seconds, save=save)
    if declaration:
        model = declared_model(dataset) if pending else declaration.values.get("model")
        mark_as_declared(dataset, declaration.origin, model)
    return Followed(unreadable, pending)


def _check_takeover(
    dataset: Dataset, origin: str, is_unattended: bool, notify: Callable[[str], None]
) -> None:
    """A name is only a label, and the store may have it from someone else."""
    if (earlier := declared_in(dataset)) == origin:
        return
    if earlier is None and is_unattended:
        raise UsageError(
            f"The store has a dataset '{dataset.name}' that was made on the command line. To take "
            f"it over, materialize `{dataset.name}/dataset/source`. Otherwise, change `name`."
        )
    was = f"declared in {earlier}" if earlier else "made on the command line"
    notify(Alert(f"Taking over '{dataset.name}', which was {was}."))


def pending_settings(binding: Binding, snapshot: Snapshot) -> list[str]:
    # The engine resource is at hand only in a run, and only its endpoint can name such a model.
    if any(stage.settings.model is None for stage in snapshot.recipe.chat_stages):
        return []
    return _wanted_and_pending(binding, snapshot.dataset, {})[1]


def _wanted(
    binding: Binding, dataset: Dataset, engine: _Values, notify: Callable[[str], None]
) -> _Values:
    from caption_assets.intake.configure import Request, configure
    from caption_assets.intake.declared import declared_values

    if not (declaration := binding.declaration):
        return configure(dataset.store, Request(name=dataset.name), notify)[1]
    # The deployment's engine decides which model is meant, but it is not saved.
    own = {key: value for key, value in declaration.values.items() if key == "engine"}
    values = declaration.values | {"engine": own.get("engine", {}) | engine}
    values = declared_values(dataset, values, declaration.origin, notify)
    if not engine and own:
        return values
    return {key: value for key, value in values.items() if key != "engine"} | own


def _wanted_and_pending(
    binding: Binding, dataset: Dataset, engine: _Values
) -> tuple[_Values, list[str]]:
    from caption_assets.intake.pending import pending_changes

    latest = Snapshot(dataset).manifest
    try:
        values = _wanted(binding, dataset, engine, lambda _: None)
        return values, pending_changes(dataset, latest, values)
    except UsageError as error:
        return latest.settings, [f"settings that cannot be used ({error})"]


def _describe_pending(name: str, pending: Sequence[str]) -> str:
    return f"Pending: {', '.join(pending)}. {_how_to_apply(name)}"


def _how_to_apply(name: str) -> str:
    return (
        "Such a change would caption every row again, so no sensor or schedule applies it. "
        f"To apply it, materialize `{name}/dataset/source`."
    )


def settings_check(name: str, pending: Sequence[str]) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(
        source_key(name),
        SETTINGS_APPLIED,
        passed=not pending,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"A change is pending. {_how_to_apply(name)}"
        if pending
        else "The recipe in force is the one that the settings give.",
        metadata={"pending": dg.MetadataValue.json(list(pending))},
    )


def readable_check(name: str, unreadable: Sequence[str]) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(
        source_key(name),
        READABLE,
        passed=not unreadable,
        severity=dg.AssetCheckSeverity.ERROR,
        description=f"{len(unreadable):,} file(s) cannot be read. Mend or remove them."
        if unreadable
        else "Every file of the source can be read.",
        metadata={
            "unreadable": len(unreadable),
            "files": table(["problem"], ([text] for text in unreadable[:_MOST_FILES])),
        },
    )
