"""Daft, with an async UDF. It checks nothing, and stores the captions only at the end.

python with_daft.py DATA URL SLOTS
"""

import asyncio
import os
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


if "{" in DATA:  # A web server's files, as URL/{a,b}.
    folder, names = DATA.removesuffix("}").split("{")
    files = [folder + name for name in names.split(",")]
elif DATA.startswith("s3://"):  # A bucket's, as s3://NAME/*.jpg.
    files = [DATA]
    bucket = daft.io.S3Config(
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],
        region_name=os.environ["AWS_DEFAULT_REGION"],
        anonymous=True,
    )
    daft.set_planning_config(default_io_config=daft.io.IOConfig(s3=bucket))
else:
    files = [DATA if DATA.endswith(".parquet") else f"{DATA}/*.parquet"]
if files[0].endswith(".jpg"):
    pictures = daft.from_glob_path(files)
    pictures = pictures.select(pictures["path"].download(max_connections=64).alias("image"))
else:
    pictures = daft.read_parquet(files)
pictures.select(Captioner()(pictures["image"]).alias("caption")).write_parquet("captions")
