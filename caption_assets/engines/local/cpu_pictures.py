"""Keeps what SmolVLM's vision encoder made of each picture, which is most of a request's cost.

A picture is often asked about many times: for several prompts, samples, retries and sentences.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from transformers.modeling_outputs import BaseModelOutputWithPooling

MODEL_TYPES = {"idefics3"}
"""In these, a picture's tokens and features depend on nothing else in the prompt."""
MOST_BYTES = 128 << 20
"""About a thousand pictures."""
_IN_TILES = {"do_image_splitting": True, "size": {"longest_edge": 1024}}
"""The whole picture and up to four parts of it, at up to five times the cost."""


class _Encoded(NamedTuple):
    """One picture, as the language model takes it."""

    tokens: list[int]
    features: torch.Tensor


class PictureCache:
    """Builds a batch's inputs as the processor would, but encodes each picture only once."""

    def __init__(self, processor: Any, network: Any) -> None:
        self._processor = processor
        self._network = network
        self._kept: OrderedDict[bytes, _Encoded] = OrderedDict()
        self._bytes = 0

    def prompt(
        self, text: str, pictures: Sequence[Image.Image], *, add_special_tokens: bool, tiled: bool
    ) -> tuple[list[int], list[torch.Tensor]]:
        """The prompt's tokens, with each picture's in its place, and the pictures' features."""
        tokens = self._processor.tokenizer.encode(text, add_special_tokens=add_special_tokens)
        place = self._processor.image_token_id
        if tokens.count(place) != len(pictures):
            raise ValueError(
                f"The prompt has {tokens.count(place)} places for {len(pictures)} pictures."
            )
        encoded = [self._encoded(picture, tiled) for picture in pictures]
        waiting = iter(encoded)
        pieces = (next(waiting).tokens if token == place else [token] for token in tokens)
        return [token for piece in pieces for token in piece], [one.features for one in encoded]

    def inputs(self, prompts: list[list[int]], features: list[torch.Tensor]) -> dict[str, Any]:
        padded = self._processor.tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        inputs = dict(padded.to(self._network.device))
        if features:
            pooled = BaseModelOutputWithPooling(pooler_output=features)  # type: ignore[arg-type]
            inputs["mm_encoder_outputs"] = {"image": pooled}
        return inputs

    def _encoded(self, picture: Image.Image, tiled: bool) -> _Encoded:
        key = hashlib.sha256(repr((picture.size, tiled)).encode() + picture.tobytes()).digest()
        if key not in self._kept:
            self._kept[key] = self._encode(picture, tiled)
            self._bytes += self._kept[key].features.nbytes
        self._kept.move_to_end(key)
        while self._bytes > MOST_BYTES and len(self._kept) > 1:
            self._bytes -= self._kept.popitem(last=False)[1].features.nbytes
        return self._kept[key]

    @torch.no_grad()
    def _encode(self, picture: Image.Image, tiled: bool) -> _Encoded:
        inputs = self._processor(
            text=[self._processor.image_token],
            images=[[picture]],
            add_special_tokens=False,
            return_tensors="pt",
            **(_IN_TILES if tiled else {}),
        ).to(self._network.device, dtype=self._network.dtype)
        seen = self._network.get_image_features(
            inputs["pixel_values"], inputs["pixel_attention_mask"], return_dict=True
        )
        return _Encoded(inputs["input_ids"][0].tolist(), seen.pooler_output[0])
