"""ShareGPT as LLaMA-Factory reads it: `messages`, and a list of `images` or `videos`."""

from typing import Any

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.conversations import Exchange, exchanges
from caption_assets.exports.described import write_array, write_lines


def write(export: Export) -> None:
    write_all = write_lines if export.target.suffix.lower() == ".jsonl" else write_array
    with export.open() as file:
        write_all(file, map(_sample, exchanges(export)))


def _sample(exchange: Exchange) -> dict[str, Any]:
    turns = {"user": exchange.question, "assistant": exchange.answer}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    return {"messages": messages, f"{exchange.medium}s": exchange.paths}


FORMAT = ExportFormat(write=write, takes=("pictures", "instruction"), one_caption=True)
