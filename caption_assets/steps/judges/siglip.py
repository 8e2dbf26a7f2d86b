"""SigLIP in transformers. Importing this module loads torch."""

import hashlib
import io
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from logging import ERROR
from typing import Any

import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import AutoConfig, AutoModel, AutoProcessor
from transformers.utils import logging

from caption_assets.engines.base import Notify
from caption_assets.engines.local.cpu_device import best_device, cpu_dtype, cuda_dtype
from caption_assets.steps.judges.statements import statements

_MODEL_TYPES = {"siglip", "siglip2"}
_MOST_CHARACTERS = 20_000
_EMBEDDINGS_KEPT = 4096


class Siglip:
    """Scores texts against pictures. Use it from one thread."""

    def __init__(
        self, location: str, revision: str | None, place: str, batch_size: int, notify: Notify
    ) -> None:
        """`place` is `cpu`, `auto` or a card's UUID."""
        device, dtype = _device(place)
        with _quietly():
            config = AutoConfig.from_pretrained(location, revision=revision)
            if config.model_type not in _MODEL_TYPES:
                raise ValueError(f"it is a {config.model_type} model, and not SigLIP.")
            self._processor: Any = AutoProcessor.from_pretrained(  # type: ignore[no-untyped-call]
                location, revision=revision
            )
            self._network, report = AutoModel.from_pretrained(
                location, revision=revision, dtype=dtype, output_loading_info=True
            )
        if report["missing_keys"]:
            raise ValueError(f"it has no weights for {min(report['missing_keys'])}.")
        self._window: int = config.text_config.max_position_embeddings
        self._batch_size = batch_size
        self._notify = notify
        self._kept: OrderedDict[bytes, torch.Tensor] = OrderedDict()
        if device != "cpu":
            self._move_to(device)

    def scores(self, pairs: Sequence[tuple[Sequence[bytes], str]]) -> list[float]:
        """Several pictures, like the pieces of a long text, count as their mean embedding."""
        try:
            return self._scores(pairs)
        except torch.OutOfMemoryError as error:
            self._fall_back(error)
        return self._scores(pairs)

    def _scores(self, pairs: Sequence[tuple[Sequence[bytes], str]]) -> list[float]:
        pieces = [self._pieces(text) for _, text in pairs]
        pictures = self._embedded([one for own, _ in pairs for one in own], self._embed_files)
        texts = self._embedded([one.encode() for own in pieces for one in own], self._embed_texts)
        scores = []
        for (files, _), own in zip(pairs, pieces, strict=True):
            picture = torch.stack([next(pictures) for _ in files]).sum(0)
            text = torch.stack([next(texts) * len(piece) for piece in own]).sum(0)
            scores.append(float(torch.cosine_similarity(picture, text, dim=0)))
        return scores

    def _pieces(self, text: str) -> list[str]:
        """As many whole sentences in each piece as the model reads at once, in lower case."""
        pieces: list[str] = []
        for statement in statements(text[:_MOST_CHARACTERS].lower()):
            joined = f"{pieces[-1]}{statement.before}{statement.text}" if pieces else ""
            if joined and len(self._processor.tokenizer.encode(joined)) <= self._window:
                pieces[-1] = joined
            else:
                pieces.append(statement.text)
        return [" ".join(piece.split()) or "." for piece in pieces]

    def _embedded(
        self, items: list[bytes], embed: Callable[[list[bytes]], torch.Tensor]
    ) -> Iterator[torch.Tensor]:
        """The latest embeddings are kept, since one picture is scored against several texts."""
        keys = [hashlib.sha256(item).digest() for item in items]
        new = list({k: i for k, i in zip(keys, items, strict=True) if k not in self._kept}.items())
        for start in range(0, len(new), self._batch_size):
            batch = dict(new[start : start + self._batch_size])
            vectors = normalize(embed(list(batch.values())).float().cpu(), dim=-1)
            self._kept.update(zip(batch, vectors, strict=True))
        found = [self._kept[key] for key in keys]
        while len(self._kept) > _EMBEDDINGS_KEPT:
            self._kept.popitem(last=False)
        return iter(found)

    def _embed_files(self, files: list[bytes]) -> Any:
        return self._embed_pictures([Image.open(io.BytesIO(one)).convert("RGB") for one in files])

    @torch.inference_mode()
    def _embed_pictures(self, pictures: list[Image.Image]) -> Any:
        inputs = self._processor.image_processor(pictures, return_tensors="pt")
        inputs = inputs.to(self._network.device, dtype=self._network.dtype)
        return self._network.get_image_features(**inputs).pooler_output

    @torch.inference_mode()
    def _embed_texts(self, texts: list[bytes]) -> Any:
        # The model was trained on texts padded to its whole window, with no attention mask.
        tokens = self._processor.tokenizer(
            [text.decode() for text in texts],
            padding="max_length",
            truncation=True,
            max_length=self._window,
            return_tensors="pt",
        )["input_ids"]
        return self._network.get_text_features(tokens.to(self._network.device)).pooler_output

    def _move_to(self, device: str) -> None:
        """A full batch is run at once, so that a vLLM which starts later sees that memory taken."""
        try:
            self._network.to(device)
            self._embed_pictures([Image.new("RGB", (224, 224))] * self._batch_size)
        except RuntimeError as error:
            self._fall_back(error)

    def _fall_back(self, error: Exception) -> None:
        self._notify(f"Matching moves to the CPU: {str(error).strip().splitlines()[0][:200]}")
        self._network.to("cpu", cpu_dtype())
        torch.cuda.empty_cache()


def _device(place: str) -> tuple[str, torch.dtype]:
    if place == "auto":
        return best_device()
    for number in range(torch.cuda.device_count() if place != "cpu" else 0):
        if place.endswith(str(torch.cuda.get_device_properties(number).uuid)):
            return f"cuda:{number}", cuda_dtype(f"cuda:{number}")
    return "cpu", cpu_dtype()


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would draw its bars over the run's, and warn of unused token ids."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(ERROR)
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()  # type: ignore[no-untyped-call]
