"""What the pipeline asks of an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.errors import JobError
from caption_assets.media.image import Prepared
from caption_assets.settings.stages import StageSettings

Notify = Callable[[str], None]
"""Tells the user one line, such as that a model is loading."""


class Steering(msgspec.Struct, frozen=True):
    """A plainer prompt, and the first words of the reply, which the model goes on from."""

    prompt: str
    prefill: str
    sampling: Mapping[str, Any] = {}
    """For what the recipe leaves unset."""
    order: str | None = None
    """In place of the stage's `order` of text and pictures."""
    after: int = 1
    """How many tries the recipe's own prompt gets first."""
    is_list: bool = False
    """The prefill is the heading of a list, and no part of the caption."""

    def whole_reply(self, continuation: str) -> str:
        if self.is_list:
            return continuation.strip().removesuffix(".")
        # The prefill alone is no caption, though it has the name that the rules look for.
        return self.prefill + continuation if any(map(str.isalnum, continuation)) else ""


class Call(msgspec.Struct, frozen=True):
    """One prompt of one stage, filled in for one row."""

    prompt: str
    system: str | None
    retry_prompt: str | None
    fingerprint: str
    """With the pictures and the prompt, this decides what may be reused."""
    position: int = 0
    """Among its stage's calls."""
    required_phrases: tuple[str, ...] = ()
    """Those of the stage's rules, filled in likewise."""
    sample: int = 0
    """Above 0, it asks for another reply to the same prompt."""
    judged: str = ""
    """The text that a `match` or `verify` stage is to score."""
    is_clip: bool = False
    """Whether the prompt follows a clip's frames and their times."""
    steering: Steering | None = None
    """Only servers that we start are steered, since few others take a prefill."""

    def sampled(self, number: int) -> "Call":
        """Sample 0 is the call itself, so a caption that is already paid for is a candidate."""
        if not number:
            return self
        return replace(self, sample=number, fingerprint=digest(self.fingerprint, "sample", number))


class AskingStage(Protocol):
    """What an engine needs of the stage that asks. The stage brings its own check of a reply."""

    settings: StageSettings

    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    def sampling_for(
        self, call: Call, retries: int, fault: str, *, loosen: bool
    ) -> Mapping[str, Any]:
        """The sampling fields of one try. Without `loosen`, they are only the recipe's own."""

    def judge(self, reply: Reply, call: Call) -> Verdict: ...


class Question(msgspec.Struct, frozen=True):
    """One prompt of one stage, for one row."""

    stage: AskingStage
    call: Call
    pictures: Sequence[Prepared]
    """Empty for a text-only stage."""
    high_detail: bool = False
    """Asks the server to look at the pictures closely, at a higher cost."""


class Answer(msgspec.Struct, frozen=True):
    """The last reply to a question: a caption, or the fault left when its attempts ran out."""

    verdict: Verdict
    """Its flags include `retried_<fault>` for each kind of reply that was rejected on the way."""
    finish_reason: str | None
    model: str
    """The model that answered: the server's own word for it, where it gives one."""
    revision: str | None
    endpoint: str
    prompt_tokens: int
    completion_tokens: int
    """Both counts add up all the attempts."""
    asked_for: str | None = None
    """The model's name in the request to an endpoint. None for a server that we started."""


class ModelChanged(JobError):
    """A local model's files are not those that the recipe was made with."""


class Engine(Protocol):
    """One or more servers of one model. Nothing is started or contacted before the first `ask`."""

    @property
    def capacity(self) -> int:
        """How many requests it would now keep in flight. Callers keep more than that waiting."""

    async def ask(self, question: Question) -> Answer:
        """Wait for a free slot, ask, judge the reply, and retry within the stage's bounds.

        Outages that can pass are waited out. Raises RowError for a fault that is this row's own,
        and JobError, to every caller from then on, for one that is the whole job's.
        """

    def share(self, processes: int) -> None:
        """Use only this process's part of a fixed number of slots."""

    def drain(self) -> None:
        """Send nothing more: cancel each `ask` that has no request in flight, now and later."""

    async def close(self) -> None: ...
