"""Keeps one model's name to one model, within a run and between runs.

A name is only a label: a server may answer to any name, and a Hub repository gains commits. So
the first good reply pins what the name stands for, in a small file in the dataset's `models/`.
"""

import asyncio
from contextlib import suppress

import msgspec

from caption_assets.digests import digest
from caption_assets.engines.base import Answer, AskingStage, Notify
from caption_assets.engines.names import same_model
from caption_assets.errors import JobError, StoreError
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.base import Stage
from caption_assets.store.records import Output
from caption_assets.store.snapshot import Snapshot


class _Pin(msgspec.Struct, frozen=True):
    """The model that answered to one of a recipe's model names."""

    model: str
    """The recipe's name for the model."""
    served: str
    """The name that an endpoint gave, or the commit that a local server loaded."""


class ModelPins:
    """Records and checks which model answers to each model name of one dataset."""

    def __init__(self, snapshot: Snapshot, notify: Notify) -> None:
        self._snapshot = snapshot
        self._storage = snapshot.dataset.storage
        self._notify = notify
        self._passed: set[tuple[str, str, str]] = set()
        self._admitted: dict[tuple[str, str, str | None], bool] = {}
        self._unsaved: dict[str, str] = {}
        self._checking = asyncio.Lock()

    def commit(self, stage: Stage) -> str | None:
        """The Hub commit that a local server must load for this stage, once it has used one."""
        return self._read(_path(stage.settings, "commit")) or self._commit_in_results(stage)

    def has_passed(self, stage: AskingStage, answer: Answer) -> bool:
        return (stage.fingerprint, answer.endpoint, answer.model) in self._passed

    async def check(self, stage: AskingStage, answer: Answer) -> None:
        """Raise JobError if another model than the pinned one gave this answer."""
        async with self._checking:
            if not self.has_passed(stage, answer):
                await asyncio.to_thread(self._check, stage.settings, answer)
                if not answer.verdict.fault:
                    self._passed.add((stage.fingerprint, answer.endpoint, answer.model))

    async def admits(self, stage: Stage, output: Output) -> bool:
        """Whether another dataset's output is from this dataset's model, which it then pins."""
        seen = (stage.fingerprint, output.model, output.revision)
        if seen not in self._admitted:
            async with self._checking:
                if seen not in self._admitted:
                    self._admitted[seen] = await asyncio.to_thread(self._admits, stage, output)
        return self._admitted[seen]

    def _admits(self, stage: Stage, output: Output) -> bool:
        own = stage.settings
        if own.model_folder:
            return True  # Its weights are in the fingerprint.
        if commit := output.revision:
            pinned = self.commit(stage) or self._pin(own, _path(own, "commit"), commit)
            return pinned == commit
        path = _path(own, "served", own.model or "")
        expected = self._read(path) or own.model or ""
        return same_model(expected, output.model) and same_model(
            self._pin(own, path, output.model), output.model
        )

    def run_command(self, *flags: str) -> str:
        return self._snapshot.dataset.store.command("run", self._snapshot.name, *flags)

    def _check(self, stage: StageSettings, answer: Answer) -> None:
        is_bad = bool(answer.verdict.fault)
        if answer.revision:
            commit = self._pin(stage, _path(stage, "commit"), answer.revision, is_bad)
            if commit != answer.revision:
                raise JobError(
                    f"{stage.model} was loaded at commit {answer.revision}, but this dataset uses "
                    f"{commit}. To load that one and resume: {self.run_command()}"
                )
        if answer.asked_for is None:
            return
        # Servers that are asked for one name must agree, and no server may change its model.
        for scope in (answer.asked_for, answer.endpoint):
            pinned = self._pin(stage, _path(stage, "served", scope), answer.model, is_bad)
            aliases = set(self._snapshot.settings.engine.model_aliases)
            if not (same_model(pinned, answer.model) or {pinned, answer.model} <= aliases):
                raise JobError(self._model_changed(stage, answer, pinned))
        if not (answer.verdict.fault or same_model(answer.asked_for, answer.model)):
            self._notify(
                f"{answer.endpoint} answers as '{answer.model}' when asked for "
                f"'{answer.asked_for}'. Captions record the name that it gives."
            )

    def _pin(self, stage: StageSettings, path: str, served: str, is_bad: bool = False) -> str:
        """What is pinned at `path`. A bad reply pins nothing, as its model may yet be replaced."""
        pinned = self._read(path)
        if pinned is None and not is_bad:
            # On a full disk the run stops at its first commit, and this reply is not wasted.
            with suppress(StoreError):
                self._storage.create(path, msgspec.json.encode(_Pin(stage.model or "", served)))
            pinned = self._read(path) or self._unsaved.setdefault(path, served)
        return pinned or served

    def _read(self, path: str) -> str | None:
        try:
            return msgspec.json.decode(self._storage.read(path), type=_Pin).served
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise StoreError(
                f"{self._storage.root}/{path} is damaged ({error}). Delete it, and the next "
                "reply is taken to come from the dataset's model."
            ) from error

    def _commit_in_results(self, stage: Stage) -> str | None:
        """For a dataset with captions and no pin: the commit that its first chunk records."""
        snapshot = self._snapshot
        started = set(snapshot.results.shard_ids())
        shards = [shard for shard in snapshot.shards if shard.id in started][:1]
        for chunk, files in snapshot.stored(snapshot.chunks(shards))[:1]:
            for record in snapshot.results.records(chunk, files):
                for output in record.outputs:
                    if output.stage == stage.name and output.revision:
                        return output.revision
        return None

    def _model_changed(self, stage: StageSettings, answer: Answer, pinned: str) -> str:
        served, file = answer.model, self._snapshot.dataset.settings_path
        models = {each.settings.model for each in self._snapshot.recipe.chat_stages}
        # The flag names every stage's model, and does not reach an endpoint with its own name.
        if models == {answer.asked_for} and served not in models:
            recaption = self.run_command("--model", served)
        else:
            recaption = f'set `model_revision: "{served}"` beside that model in {file}, and run.'
        return (
            f"{answer.endpoint} answered with the model '{served}', but the captions for "
            f"'{stage.model}' come from '{pinned}'. That reply was not kept.\n"
            f"To go on with '{pinned}', load it there or leave that endpoint out, and run again.\n"
            f'If the two are one model, set `model_aliases: ["{pinned}", "{served}"]` under '
            f"`engine` in {file}.\n"
            f"To caption every row with '{served}': {recaption}"
        )


def _path(stage: StageSettings, *scope: str) -> str:
    return f"models/{digest(stage.model, stage.model_revision, *scope)}.json"
