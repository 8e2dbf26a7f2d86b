"""Runs a match model in a thread of this process, on batches of the rows that are waiting."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from caption_assets.engines.base import Notify
from caption_assets.engines.local import models
from caption_assets.engines.local.devices import gpus
from caption_assets.engines.local.memory import card_memory
from caption_assets.errors import JobError
from caption_assets.settings.stages import StageSettings

if TYPE_CHECKING:
    from caption_assets.steps.judges.siglip import Siglip

BATCH_SIZE = 16
OWN_MEBIBYTES = 3 * 1024
"""The weights, CUDA's own memory and a batch, with room left for whatever else is on the card."""
BESIDE_VLLM_MEBIBYTES = models.SMALL_GPU_MEBIBYTES
"""On a card with less than this free, a vLLM that has yet to start may need all of it."""


class _WaitingText(NamedTuple):
    """One text that waits for its score."""

    pictures: Sequence[bytes]
    text: str
    score: Future[float]


class Scorer:
    """One model, loaded when it is first needed. Any event loop may use it."""

    def __init__(self, stage: StageSettings) -> None:
        self.revision: str | None = None
        """The Hub commit that was loaded."""
        self._stage = stage
        self._thread = ThreadPoolExecutor(1, "match")
        self._waiting: deque[_WaitingText] = deque()
        self._loading: Future[Siglip] | None = None

    async def load(self, notify: Notify, *, before_vllm: bool = False) -> None:
        """Raises JobError if the model cannot be had. A later call then tries again."""
        loading = self._loading
        if loading is None or (loading.done() and loading.exception()):
            loading = self._loading = self._thread.submit(self._load, notify, before_vllm)
        if not loading.done():
            # A row that is cancelled must not cancel the load for the others.
            await asyncio.shield(asyncio.wrap_future(loading))
        loading.result()

    async def score(self, pictures: Sequence[bytes], text: str) -> float:
        """Call `load` first."""
        self._waiting.append(one := _WaitingText(pictures, text, Future()))
        self._thread.submit(self._score_batch)
        return await asyncio.wrap_future(one.score)

    def _load(self, notify: Notify, before_vllm: bool) -> "Siglip":
        stage, folder = self._stage, self._stage.model_folder
        name = stage.model or ""
        notify(f"Loading {name}, to score how well texts match their pictures.")
        models.check_contents(stage)
        place = "cpu" if stage.device == "cpu" else choose_card(before_vllm, notify)
        try:
            from caption_assets.steps.judges.siglip import Siglip

            location = models.location(folder.path if folder else name)
            model = Siglip(location, stage.model_revision, place, BATCH_SIZE, notify)
        except Exception as error:  # The Hub, transformers and torch each have their own errors.
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise JobError(
                f"{name} could not be loaded: {cause}\nCheck the `model` of the stage "
                f"'{stage.name}', and that this machine can reach the Hub or has it in its cache."
            ) from error
        self.revision = models.cached_commit(location, stage.model_revision)
        return model

    def _score_batch(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(BATCH_SIZE, len(self._waiting)))]
        if not (batch := [one for one in taken if one.score.set_running_or_notify_cancel()]):
            return
        assert self._loading
        try:
            scores = self._loading.result().scores([(one.pictures, one.text) for one in batch])
        except Exception as error:  # noqa: BLE001 - Every picture was decoded before, so it is ours.
            for one in batch:
                one.score.set_exception(JobError(f"{self._stage.model} failed to score: {error}"))
        else:
            for one, score in zip(batch, scores, strict=True):
                one.score.set_result(score)


_scorers: dict[object, Scorer] = {}


def shared_scorer(stage: StageSettings) -> Scorer:
    """Stages, passes and runs of one process share each model, so that it loads once."""
    return _scorers.setdefault(
        (stage.model, stage.model_revision, stage.model_folder, stage.device), Scorer(stage)
    )


def choose_card(before_vllm: bool, notify: Notify) -> str:
    """The UUID of the roomiest NVIDIA card; `cpu` if none has room; `auto` if there is none.

    It asks nvidia-smi, since merely opening a card through CUDA takes memory that vLLM counts on.
    """
    if not (cards := gpus()):
        return "auto"
    needed = BESIDE_VLLM_MEBIBYTES if before_vllm else OWN_MEBIBYTES
    roomy = [card for card in card_memory([one.uuid for one in cards]) if card.free >= needed]
    if not roomy:
        notify(f"No GPU has {needed // 1024} GiB free, so matching runs on the CPU.")
        return "cpu"
    return max(roomy, key=lambda card: card.free).uuid
