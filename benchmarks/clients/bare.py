"""The limit: sends the pictures with no checks and no storage.

python bare.py DATA URL SLOTS [MODEL] [FIELDS_AS_JSON]
"""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import pyarrow.parquet as pq
from request import body


async def main(data, url, slots, model="stand-in", fields="{}"):
    files = sorted(Path(data).iterdir())
    pictures = iter([p for file in files for p in pq.read_table(file)["image"].to_pylist()])
    fields = json.loads(fields) | {"model": model}

    async def send(session):
        for picture in pictures:
            request = body(picture) | fields
            async with session.post(f"{url}/chat/completions", json=request) as reply:
                reply.raise_for_status()
                await reply.json()

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        await asyncio.gather(*(send(session) for _ in range(int(slots))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
