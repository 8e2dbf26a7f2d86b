"""Decides when a run adopts the settings that it has on trial. See `intake.trial`."""

from collections.abc import Callable

from caption_assets.engines import engine_kind, served_model
from caption_assets.errors import JobError, UsageError
from caption_assets.intake.trial import Trial, has_captions
from caption_assets.pipeline.options import Event, Progress
from caption_assets.store.snapshot import Snapshot


def adopt_at_first_caption(snapshot: Snapshot, event: Event) -> None:
    """A caption that was reused shows nothing about a new engine."""
    if isinstance(trial := snapshot.dataset, Trial) and isinstance(event, Progress):
        proven = event.captioned - event.by_hand - (event.reused if trial.changes_engine else 0)
        if proven > 0:
            trial.adopt()


def settle(snapshot: Snapshot, notify: Callable[[str], None], *, finished: bool) -> bool:
    """End the run's trial, if it has one. Returns whether the run's settings are in force."""
    trial = snapshot.dataset
    if not isinstance(trial, Trial) or trial.is_adopted:
        return True
    if has_captions(snapshot) and (
        not trial.changes_engine or (finished and _answers(snapshot, notify))
    ):
        trial.adopt()
    return trial.is_adopted


def not_adopted(snapshot: Snapshot) -> str:
    return f"The new settings got no model's caption, so {snapshot.name} keeps the ones that did."


def _answers(snapshot: Snapshot, notify: Callable[[str], None]) -> bool:
    """Whether each endpoint is there, for a run that had nothing to ask of it."""
    engine = snapshot.settings.engine
    for stage in (stage.settings for stage in snapshot.recipe.chat_stages):
        if engine_kind(stage, engine) != "endpoint":
            continue
        for endpoint in stage.endpoints or engine.endpoints:
            # An endpoint whose entry names its model would not be asked.
            asked = [endpoint.model_copy(update={"model": None})]
            try:
                served_model(stage.model_copy(update={"endpoints": asked}), engine)
            except UsageError:
                pass  # It answered, with a list of several models or of none.
            except JobError as error:
                notify(str(error))
                return False
    return True
