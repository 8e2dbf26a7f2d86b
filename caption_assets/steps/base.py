"""What every kind of step declares. Reuse, retries, accounting and exports follow from it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from caption_assets.digests import digest
from caption_assets.engines.base import Answer, Call, Notify, Question
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.errors import UsageError
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.column_types import TEXT, arrow_type, fitted

if TYPE_CHECKING:
    import pyarrow as pa

    from caption_assets.media.loader import RowMedia

NULL = "null"
"""The flag of an output whose value is None. Its text is empty."""
_EVERY_KINDS = {"name", "kind", "output_field", "requires", "when"}


@dataclass(slots=True)
class StepInput:
    """One row, as the steps see it."""

    key: str
    columns: Mapping[str, Any]
    """The source's other columns, as JSON values."""
    earlier: dict["Stage", list[str | None]]
    """The texts that each earlier stage gave. A stage that `when` passed over has none."""
    media: "RowMedia"
    ask: Callable[[Question], Awaitable[Answer]]
    zip_name: str = ""
    notify: Notify = lambda _: None

    def values(self) -> dict[str, Any]:
        """The columns, and each earlier stage's value in its own type."""
        outputs = {stage.field: stage.value(texts) for stage, texts in self.earlier.items()}
        return {**self.columns, **outputs}


class Stage(ABC):
    """One stage of a recipe, resolved and ready to run. A subclass is a kind of step."""

    uses_engine: ClassVar[bool] = False
    """Whether it asks a chat model, which must then be served."""
    takes: ClassVar[frozenset[str]] = frozenset()
    """The settings that this kind has, besides those of every kind."""
    is_judge: ClassVar[bool] = False
    """Whether it scores a text that something else wrote."""
    revises: "Stage | None" = None
    """The earlier stage whose outputs it may change, and which it therefore follows at once."""
    rules_fingerprint = ""
    """Covers whatever judges an output without changing it."""

    def __init__(self, own: StageSettings, settings: Settings, unnamed_model: str | None) -> None:
        """`own` is the stage's entry in the file."""
        given = own.model_dump(exclude_defaults=True).keys()
        if unused := sorted(given - _EVERY_KINDS - self.takes):
            raise UsageError(
                f"Stage '{own.name}' is a {own.step_kind} step, which has no use for "
                f"`{unused[0]}`. Remove that setting."
            )
        self.settings = own

    @cached_property
    def name(self) -> str:
        return self.settings.name

    @cached_property
    def field(self) -> str:
        """What templates, exports and the results table call its outputs."""
        return self.settings.output_field or self.name

    @cached_property
    def fingerprint(self) -> str:
        return digest(*self.identity())

    @abstractmethod
    def identity(self) -> Sequence[object]:
        """All that changes an output, other than the row. It is stored, so it must be stable."""

    @property
    @abstractmethod
    def schema(self) -> Mapping[str, Any]:
        """The JSON Schema of one output."""

    @property
    def output_count(self) -> int:
        return 1

    def names_read(self) -> list[str]:
        """The columns and outputs that it cannot do without."""
        return []

    def columns_read(self) -> list[str]:
        """Source columns that it reads even where a stage has the same name."""
        return []

    def link(self, stages: Sequence["Stage"], caption: "Stage") -> None:
        """Called once, when all of the recipe's stages are known."""
        return

    def check_runnable(self, engine: EngineSettings) -> None:
        """Raise UsageError, before any work, if this machine or engine could not run it."""
        return

    @abstractmethod
    def calls(self, row: StepInput) -> Iterator[Call]:
        """One for each output. An equal call for the same pictures is never made twice."""

    @abstractmethod
    async def run(self, call: Call, row: StepInput) -> Answer:
        """Raises RowError for a fault of this row. Media are fetched only if it asks for them."""

    def check_stored(self, stored: Reply, flags: tuple[str, ...], call: Call) -> Verdict:
        """Whether an output that has been paid for still passes, and the flags that it keeps."""
        return Verdict(stored.text, stored.text, flags)

    def judge(self, reply: Reply, call: Call) -> Verdict:
        """Whether an output that is new to the dataset passes."""
        return self.check_stored(reply, (), call)

    @cached_property
    def template_names(self) -> list[str]:
        """What later templates can name: all its outputs together, and then each alone."""
        return [self.field, *(f"{self.name}_output_{i}" for i in range(self.output_count))]

    def template_values(self, texts: Sequence[str | None]) -> dict[str, Any]:
        return dict(zip(self.template_names, [list(texts), *texts], strict=False))

    @cached_property
    def column_type(self) -> "pa.DataType":
        """Of its column in the results table. Several outputs make a list."""
        import pyarrow as pa

        one = arrow_type(self.schema)
        return one if self.output_count == 1 else pa.list_(one)

    def value(self, texts: Sequence[str | None]) -> Any:
        """What its stored texts stand for, or None unless it has given them all."""
        if len(texts) != self.output_count:
            return None
        values = [self._parsed(text) for text in texts]
        return values[0] if self.output_count == 1 else values

    def column(self, rows: Sequence[Sequence[str | None]]) -> "pa.Array":
        """Its column in the results table, from each row's stored texts."""
        import pyarrow as pa

        kind = self.column_type
        return pa.array([fitted(self.value(texts), kind) for texts in rows], kind)

    def _parsed(self, text: str | None) -> Any:
        if text is None or self.schema == TEXT:
            return text
        try:
            return json.loads(text)
        except ValueError:  # `rules: {invalid_json: false}` lets such a reply through.
            return None
