"""LLaVA's JSON: `id`, `image` or `video`, and `conversations`."""

from typing import Any

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.conversations import Exchange, exchanges
from caption_assets.exports.described import write_array


def write(export: Export) -> None:
    with export.open() as file:
        write_array(file, map(_sample, exchanges(export)))


def _sample(exchange: Exchange) -> dict[str, Any]:
    return {
        "id": exchange.item.entry.job_id,
        exchange.medium: exchange.paths if len(exchange.paths) > 1 else exchange.paths[0],
        "conversations": [
            {"from": "human", "value": exchange.question},
            {"from": "gpt", "value": exchange.answer},
        ],
    }


FORMAT = ExportFormat(write=write, takes=("pictures", "instruction"), one_caption=True)
