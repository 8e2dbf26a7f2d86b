"""Files that are far away: a server on loopback, with a delay and a speed for each connection."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from xml.sax.saxutils import escape

from aiohttp import web

from tests.support.s3 import SmallS3

_PAGE, _STEP = 1000, 1 << 20


@dataclass
class Request:
    method: str
    name: str
    """Empty for a listing."""
    headers: dict
    size: int = 0


class FarHost(SmallS3):
    """Serves the files of a flat folder as a web server, as S3, and as the CDN of a `Hub`.

    The last part of a path names the file. `script` is awaited with each Request, and may return
    a reply to send instead.
    """

    def __init__(self, folder, seconds=0.0, bytes_a_second=float("inf")):
        self.folder, self.seconds, self.bytes_a_second = folder, seconds, bytes_a_second
        self.requests = []
        self.script = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def bytes_served(self):
        return sum(request.size for request in self.requests)

    async def _handle(self, http):
        is_listing = "list-type" in http.query
        name = "" if is_listing else http.path.rpartition("/")[2]
        self.requests.append(request := Request(http.method, name, http.headers))
        await asyncio.sleep(self.seconds)
        if self.script and (reply := await self.script(request)) is not None:
            return reply
        if is_listing:
            return self._page(http.query.get("prefix", ""), http.query.get("continuation-token"))
        if not (path := self.folder / name).is_file():
            return web.Response(status=404)
        size, status, headers = path.stat().st_size, 200, {"ETag": _etag(path)}
        start, end = 0, size
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", http.headers.get("Range", "")):
            start, end, status = int(span[1]), min(int(span[2] or size) + 1, size), 206
            if start >= end:
                return web.Response(status=416, text="<Error><Code>InvalidRange</Code></Error>")
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        reply = web.StreamResponse(status=status, headers=headers)
        reply.content_length = end - start
        with suppress(ConnectionError):
            await reply.prepare(http)
            if http.method == "GET":
                request.size = end - start
                await self._send(reply, path, start, end)
        return reply

    async def _send(self, reply, path, start, end):
        clock = asyncio.get_running_loop().time
        began = clock()
        with path.open("rb") as file:
            file.seek(start)
            while data := file.read(min(_STEP, end - file.tell())):
                await asyncio.sleep(began + (file.tell() - start) / self.bytes_a_second - clock())
                await reply.write(data)

    def _page(self, prefix, token):
        paths = sorted(path for path in self.folder.iterdir() if path.name.startswith(prefix))
        start = int(token or 0)
        items = [
            f"<Contents><Key>{escape(path.name)}</Key><Size>{path.stat().st_size}</Size>"
            f"<ETag>{_etag(path)}</ETag><LastModified>{_time(path)}</LastModified></Contents>"
            for path in paths[start : start + _PAGE]
        ]
        text = f"<KeyCount>{len(items)}</KeyCount>{''.join(items)}"
        if start + _PAGE < len(paths):
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{start + _PAGE}</NextContinuationToken>"
        return web.Response(text=f"<ListBucketResult>{text}</ListBucketResult>")


def _time(path):
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat()


def _etag(path):
    return f'"{path.stat().st_size}.{path.stat().st_mtime_ns}"'
