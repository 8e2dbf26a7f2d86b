"""A vision-language model in transformers, answering a batch of requests at a time."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor, GenerationConfig

from caption_assets.engines.local.cpu_device import best_device, moved
from caption_assets.engines.local.cpu_pictures import MODEL_TYPES, PictureCache
from caption_assets.engines.local.cpu_protocol import (
    ChatRequest,
    Completion,
    Rejected,
    conversation,
)
from caption_assets.engines.local.cpu_sampling import Sampler, logprob_entry

Job = tuple[ChatRequest, Future[Completion]]

DEFAULT_MAX_TOKENS = 512
_READ_PER_WRITTEN = 8
"""On a CPU, about this many tokens of a prompt are read in the time that one is written."""


class Row:
    """One request on its way through a batch."""

    def __init__(self, job: Job, model: "Model") -> None:
        self.request, self.future = job
        turns, self.pictures = conversation(self.request)
        options = model.template_defaults | (self.request.chat_template_kwargs or {})
        goes_on = self.request.continue_final_message
        self.text = model.processor.apply_chat_template(
            turns, add_generation_prompt=not goes_on, continue_final_message=goes_on, **options
        )
        self.prompt: list[int] = []
        self.limit = 0
        self.start_again(model.defaults)

    def start_again(self, defaults: GenerationConfig) -> None:
        self.sampler = Sampler(self.request, defaults)
        self.reply: list[int] = []
        self.logprobs: list[dict[str, Any]] | None = [] if self.request.logprobs else None

    def admit(self, prompt: list[int], context: int) -> None:
        asked = self.request.token_limit
        if asked and asked >= context:
            raise Rejected(
                f"max_tokens={asked} cannot be greater than max_model_len={context}.", "max_tokens"
            )
        if len(prompt) + (asked or 1) > context:
            raise Rejected(
                f"This model's maximum context length is {context} tokens. However, the prompt "
                f"has {len(prompt)} input tokens, and {asked or 1} output tokens were requested.",
                "input_tokens",
            )
        self.prompt = prompt
        self.limit = asked or min(DEFAULT_MAX_TOKENS, context - len(prompt))

    def advance(self, logits: torch.Tensor, ends: set[int], decode: Callable[..., str]) -> int:
        """Add a token. A row that is complete is answered at once, ahead of its batch."""
        token = self.sampler.choose(logits, self.prompt, self.reply)
        self.reply.append(token)
        if self.logprobs is not None:
            self.logprobs.append(
                logprob_entry(logits, token, self.request.top_logprobs or 0, decode)
            )
        text = decode(self.reply, skip_special_tokens=True)
        cuts = [text.index(stop) for stop in self.request.stops if stop in text]
        stopped = token in ends or bool(cuts)
        if stopped or len(self.reply) >= self.limit:
            text = text[: min(cuts, default=None)]
            reason = "stop" if stopped else "length"
            completion = Completion(text, reason, len(self.prompt), len(self.reply), self.logprobs)
            with suppress(InvalidStateError):  # Its client has left.
                self.future.set_result(completion)
        return token


class Model:
    """A loaded model and its processor."""

    def __init__(self, location: str, processor_options: dict[str, Any], **loading: Any) -> None:
        device, dtype = best_device()
        self.processor: Any = AutoProcessor.from_pretrained(  # type: ignore[no-untyped-call]
            location, **loading, **processor_options
        )
        self.processor.tokenizer.padding_side = "left"
        # As under vLLM, a model thinks before it answers only where the recipe asks for that.
        can_think = "enable_thinking" in str(self.processor.chat_template)
        self.template_defaults = {"enable_thinking": False} if can_think else {}
        network: Any = AutoModelForImageTextToText.from_pretrained(location, dtype=dtype, **loading)
        self._network: Any = moved(network, device)
        print(f"The model runs on {self._network.device}, in {self._network.dtype}.")
        self.defaults: GenerationConfig = network.generation_config
        self._context: int = network.config.get_text_config().max_position_embeddings
        ends = self.defaults.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends])} - {None}
        self._ends.add(self.processor.tokenizer.eos_token_id)
        # Rows do their own sampling, so `generate` must leave the scores as they are.
        network.generation_config = GenerationConfig(  # type: ignore[no-untyped-call]
            pad_token_id=self.processor.tokenizer.pad_token_id
        )
        can_cache = network.config.model_type in MODEL_TYPES
        self._cache = PictureCache(self.processor, self._network) if can_cache else None
        self._unfinished: list[Row] = []

    @property
    def under_way(self) -> int:
        """How many requests the last batch left for the next one to finish."""
        return len(self._unfinished)

    def answer(self, jobs: list[Job], others_wait: Callable[[], bool]) -> None:
        """Settle the jobs' futures, but for a few long replies that would hold up the others."""
        rows = self._unfinished
        for job in jobs:
            try:
                rows.append(Row(job, self))
            except Exception as error:  # noqa: BLE001 - It goes to the client that caused it.
                _fail(job[1], error)
        # A request for one token would hold its place in the batch until the longest reply ends.
        self._generate_apart([row for row in rows if row.request.token_limit == 1], others_wait)
        self._generate_apart(rows, others_wait)
        self._unfinished = [row for row in rows if not row.future.done()]

    def _generate_apart(self, rows: list[Row], others_wait: Callable[[], bool]) -> None:
        """One request's fault fails only that request."""
        rows = [row for row in rows if not row.future.done()]
        try:
            if rows:
                self._generate(rows, others_wait)
        except Exception as error:  # noqa: BLE001 - It goes to the client that caused it.
            if len(rows) == 1:
                _fail(rows[0].future, error)
            else:
                for row in rows:
                    row.start_again(self.defaults)
                    self._generate_apart([row], others_wait)

    def _generate(self, rows: list[Row], others_wait: Callable[[], bool]) -> None:
        try:
            inputs = self._cached_inputs(rows, self._cache) if self._cache else self._inputs(rows)
        except ValueError as error:
            raise Rejected(f"Failed to apply the image processor: {error}") from error
        idle_places = 0

        def choose(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            chosen = torch.zeros_like(scores)
            for index, row in enumerate(rows):
                if not row.future.done():
                    chosen[index, row.advance(scores[index], self._ends, self.processor.decode)] = 1
            return chosen

        def finished(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            """The batch ends early once its idle places have cost as much as resuming would."""
            nonlocal idle_places
            left = [row for row in rows if not row.future.done()]
            idle_places += (len(rows) - len(left)) * others_wait()
            to_read = sum(len(row.prompt) + len(row.reply) for row in left)
            pause = self._can_resume(left) and idle_places * _READ_PER_WRITTEN > to_read
            return torch.tensor([pause or row.future.done() for row in rows], device=ids.device)

        self._network.generate(
            **inputs,
            max_new_tokens=max(row.limit - len(row.reply) for row in rows),
            logits_processor=[choose],
            stopping_criteria=[finished],
        )

    def _can_resume(self, rows: list[Row]) -> bool:
        """A picture's token in a reply would be taken for another picture."""
        return bool(self._cache) and all(self.processor.image_token_id not in r.reply for r in rows)

    def _cached_inputs(self, rows: list[Row], cache: PictureCache) -> Mapping[str, Any]:
        features = []
        for row in rows:
            special, tiled = self._needs_start(row), row.request.wants_detail
            prompt, own = cache.prompt(
                row.text, row.pictures, add_special_tokens=special, tiled=tiled
            )
            row.admit(prompt, self._context)
            features += own
        return cache.inputs([row.prompt + row.reply for row in rows], features)

    def _inputs(self, rows: list[Row]) -> Any:
        pictures = [row.pictures for row in rows]
        inputs = self.processor(
            text=[row.text for row in rows],
            images=pictures if any(pictures) else None,
            add_special_tokens=self._needs_start(rows[0]),
            padding=True,
            return_tensors="pt",
        )
        for row, ids, mask in zip(rows, inputs["input_ids"], inputs["attention_mask"], strict=True):
            row.admit(ids[mask.bool()].tolist(), self._context)
        return inputs.to(self._network.device, dtype=self._network.dtype)

    def _needs_start(self, row: Row) -> bool:
        start = self.processor.tokenizer.bos_token
        return not (start and row.text.startswith(start))


def _fail(future: Future[Completion], error: Exception) -> None:
    with suppress(InvalidStateError):  # Its client has left.
        future.set_exception(error)
