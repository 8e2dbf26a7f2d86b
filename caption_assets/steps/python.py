"""The python step: a user's own function of a row, stored, typed and reused like a caption."""

import asyncio
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from caption_assets.digests import digest
from caption_assets.engines.base import Answer, Call
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.errors import CaptionAssetsError, RowError, UsageError
from caption_assets.media.loader import MediaChanged
from caption_assets.settings.dataset import Settings
from caption_assets.settings.stages import StageSettings
from caption_assets.steps import functions
from caption_assets.steps.base import NULL, Stage, StepInput
from caption_assets.steps.column_types import TEXT

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_RESULT_BYTES = 1 << 20


class StepRow(Mapping[str, Any]):
    """What a step's function is given: the source's columns and the earlier stages' values."""

    def __init__(self, row: StepInput, loop: asyncio.AbstractEventLoop) -> None:
        self.key = row.key
        self._values = copy.deepcopy(row.values())
        self._media = row.media
        self._loop = loop

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise KeyError(f"{name} is no column or earlier stage. The row has: {', '.join(self)}")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def files(self) -> list[bytes]:
        """The source's own bytes of each picture, fetched on first use. A clip gives its frames."""
        return asyncio.run_coroutine_threadsafe(self._media.originals(), self._loop).result()

    @cached_property
    def images(self) -> "list[Image]":
        """Each picture as a viewer shows it: full size, upright and in RGB. Or a clip's frames."""
        from caption_assets.media.image import as_viewed

        return list(map(as_viewed, self.files))


class PythonStage(Stage):
    """`python:` names the function, and `options:` are further arguments for it."""

    takes = frozenset({"python", "options"})

    def __init__(self, own: StageSettings, settings: Settings, unnamed_model: str | None) -> None:
        super().__init__(own, settings, unnamed_model)
        if not own.python:
            raise UsageError(f"Stage '{own.name}' names no function. Add `python: my_steps:NAME`.")
        self._reference = own.python
        self._records = settings.functions
        self._record = functions.recorded(own.python, settings.functions)
        self._gives_captions = settings.caption in (self.name, self.field)

    def identity(self) -> Sequence[object]:
        record = self._record
        return "python", self._reference, record.version, record.returns, self.settings.options

    @property
    def schema(self) -> Mapping[str, Any]:
        return self._record.returns

    def calls(self, row: StepInput) -> Iterator[Call]:
        """The function could read anything of the row, so all of it decides what is reused."""
        yield Call(digest(row.key, row.values(), length=32), None, None, self.fingerprint)

    async def run(self, call: Call, row: StepInput) -> Answer:
        loop = asyncio.get_running_loop()
        threads = self._threads
        verdict = await loop.run_in_executor(threads, self._evaluate, StepRow(row, loop))
        if self._is_an_empty_caption(verdict.text):
            raise RowError("empty", f"{self.name} gives the caption, and returned no text")
        return Answer(verdict, None, self._reference, self._record.version, "", 0, 0)

    def check_stored(self, stored: Reply, flags: tuple[str, ...], call: Call) -> Verdict:
        if self._is_an_empty_caption(stored.text):
            return Verdict(fault="empty")
        return super().check_stored(stored, flags, call)

    def _is_an_empty_caption(self, text: str | None) -> bool:
        return self._gives_captions and not (text or "").strip()

    @cached_property
    def _function(self) -> functions.UserFunction:
        return functions.load(self._reference, self._records)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._function.threads, f"step-{self.name}")

    def _evaluate(self, row: StepRow) -> Verdict:
        try:
            return self._stored(self._function.call(row, **self.settings.options))
        except (CaptionAssetsError, MediaChanged):
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 - It is the user's own code.
            detail = f"{self.name}: {type(error).__name__}: {error}"
            raise RowError("step_error", detail) from None

    def _stored(self, result: Any) -> Verdict:
        if result is None:
            return Verdict(flags=(NULL,))
        # numpy's and torch's values become plain ones.
        plain = msgspec.to_builtins(result, enc_hook=_plain)
        _check_numbers(plain)
        checked = msgspec.convert(plain, self._function.returns)
        data = checked.encode() if self.schema == TEXT else msgspec.json.encode(checked)
        if len(data) > MAX_RESULT_BYTES:
            raise ValueError(f"its result is over {MAX_RESULT_BYTES >> 20} MiB")
        return Verdict(data.decode(), data.decode())


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it returned a {type(value).__name__}, which cannot be stored")
    return value.tolist()


def _check_numbers(value: Any) -> None:
    """A number that no column can hold would become null. NaN means that, and may."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_numbers(item)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("it returned an integer of over 63 bits. Return it as text, as hex() does")
    elif isinstance(value, float) and math.isinf(value):
        raise ValueError("it returned infinity. Return None, or a large number")
