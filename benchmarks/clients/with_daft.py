"""Daft, with an async UDF. It checks nothing, and stores the captions only at the end.

python with_daft.py DATA URL SLOTS
"""

import asyncio
import sys

import aiohttp
import daft
from request import body

DATA, URL, SLOTS = sys.argv[1], sys.argv[2], int(sys.argv[3])


@daft.cls(max_concurrency=SLOTS)
class Captioner:
    def __init__(self):
        self.session = None
        # Daft starts a whole batch of rows at once, whatever max_concurrency says.
        self.slots = asyncio.Semaphore(SLOTS)

    async def __call__(self, picture: bytes) -> str:
        if self.session is None:
            self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        async with (
            self.slots,
            self.session.post(f"{URL}/chat/completions", json=body(picture)) as reply,
        ):
            return (await reply.json())["choices"][0]["message"]["content"]


pictures = daft.read_parquet(f"{DATA}/*.parquet")
pictures.select(Captioner()(pictures["image"]).alias("caption")).write_parquet("captions")
