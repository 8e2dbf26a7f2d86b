"""Sends a row's clip to the gallery's player: its own file, or a WebM that is made from it."""

import asyncio
from collections import OrderedDict
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web

from caption_assets.errors import CaptionAssetsError, RowError
from caption_assets.exports.originals import original_clip
from caption_assets.media.clips import LocalClip
from caption_assets.media.loader import MediaLoader
from caption_assets.media.video import Span
from caption_assets.review.gallery.rows import RowName
from caption_assets.sources.clips.files import PIECE_BYTES, as_row_errors
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_CONVERTED_SECONDS = 300
"""Someone is waiting, so no more than this is converted. `player.js` says so."""
_PLAYED_BY_BROWSERS = ("MP4", "MOV", "WEBM", "MKV")
_MOST_KEPT = 8


class Playback:
    """Keeps the latest clips, since a player asks again at each seek. Use it from one loop."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[RowName, bool], LocalClip] = OrderedDict()

    async def send(
        self, request: web.Request, snapshot: Snapshot, entry: Entry, *, convert: bool
    ) -> web.StreamResponse:
        """`convert` is for a browser that has no decoder for the clip's own file."""
        name = RowName.of(entry), convert
        try:
            clip = self._kept.pop(name, None) or await _while_connected(
                request, original_clip(snapshot, entry, partial(_playable, convert=convert))
            )
            self._kept[name] = clip
            while len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
            with as_row_errors():
                return await _send_range(request, clip)
        except RowError as error:
            self._kept.pop(name, None)
            raise CaptionAssetsError(f"The clip cannot be played ({error}).") from error


async def _playable(loader: MediaLoader, clip: LocalClip, *, convert: bool) -> LocalClip:
    """A span is always cut, so that the player holds nothing but what was captioned."""
    is_played = clip.container and clip.container.format in _PLAYED_BY_BROWSERS
    if is_played and not (convert or clip.span):
        return clip
    start, end = clip.span or (0, None)
    latest = start + _CONVERTED_SECONDS
    return await loader.cut(replace(clip, span=Span(start, min(end or latest, latest))), "webm")


async def _while_connected(request: web.Request, work: Coroutine[Any, Any, LocalClip]) -> LocalClip:
    """A person who steps through rows must not leave a conversion running for each."""
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=0.1))[0]:
            if request.transport is None:
                raise web.HTTPRequestTimeout
        return task.result()
    finally:
        task.cancel()


async def _send_range(request: web.Request, clip: LocalClip) -> web.StreamResponse:
    """aiohttp's own FileResponse wants a path, which a member of an archive does not have."""
    try:
        wanted = range(clip.size)[request.http_range]
    except ValueError:
        wanted = range(0)
    if not wanted:
        raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{clip.size}"})
    assert clip.container
    response = web.StreamResponse(headers={"Accept-Ranges": "bytes"})
    response.content_type, response.content_length = clip.container.media_type, len(wanted)
    if "Range" in request.headers:
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {wanted[0]}-{wanted[-1]}/{clip.size}"
    # A player hangs up whenever it has enough.
    with await asyncio.to_thread(clip.open) as file, suppress(ConnectionError):
        file.seek(wanted.start)
        for start in wanted[::PIECE_BYTES]:
            piece = await asyncio.to_thread(file.read, min(PIECE_BYTES, wanted.stop - start))
            await response.prepare(request)
            await response.write(piece)
    return response
