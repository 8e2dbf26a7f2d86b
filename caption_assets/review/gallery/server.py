"""The gallery's HTTP side. It answers only its own page, at an address that cannot be guessed."""

import asyncio
import os
import re
import secrets
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError, UsageError
from caption_assets.review.gallery.answers import Answers, GalleryRequest
from caption_assets.review.gallery.catalogue import Catalogue, Catalogues, Stale
from caption_assets.review.gallery.pictures import Pictures
from caption_assets.review.gallery.playback import Playback
from caption_assets.review.gallery.redo_runs import RedoRuns
from caption_assets.review.gallery.rows import RowName
from caption_assets.review.gallery.saving import Saver
from caption_assets.review.gallery.search import parsed
from caption_assets.store.snapshot import Snapshot

_KINDS = {"js": "text/javascript", "css": "text/css"}
_FILES = {
    "": ("gallery/page/index.html", "text/html"),
    "theme.css": ("pages/theme.css", "text/css"),
} | {
    file.name: (f"gallery/page/{file.name}", _KINDS[ending])
    for file in files("caption_assets.review.gallery").joinpath("page").iterdir()
    if (ending := file.name.rpartition(".")[2]) in _KINDS
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "media-src 'self'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# Any port, because an SSH tunnel may end on another one.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_ROW = r"{shard:[\w-]+}/{row:\d{1,18}}/{content:\w+}"
_WRONG_ADDRESS = (
    "This address is incomplete, or is from an earlier `caption-assets view`. Open the whole "
    "address that the command printed last."
)
_MOST_BODY_BYTES = 16 << 20
_PORTS = range(20_000, 30_000)
"""Below those that systems hand out for outgoing connections."""
_PORTS_TRIED = 200


async def serve(
    snapshot: Snapshot,
    port: int | None,
    announce: Callable[[str], None],
    notify: Callable[[str], None],
    redo_command: Sequence[str] = (),
) -> None:
    """Serve until cancelled. `announce` is given the address once it answers.

    `redo_command` captions the rows that the page sends back. Without it they stay missing.
    """
    listener = _listen(_usual_ports(snapshot) if port is None else [port])
    token = secrets.token_urlsafe(16)
    with listener, ThreadPoolExecutor(1, "reconcile") as background:
        runs, catalogues = RedoRuns(redo_command), Catalogues(snapshot.dataset)
        answers = Answers(Saver(background, runs, notify), runs, Pictures())
        app = _Gallery(catalogues, answers).application(token)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
            await asyncio.Event().wait()
        finally:
            runs.stop()
            catalogues.close()
            await runner.cleanup()


def _usual_ports(snapshot: Snapshot) -> range:
    """The same at each start, because a browser keeps unsaved drafts by port."""
    first = _PORTS[int(digest(snapshot.manifest.dataset_id), 16) % len(_PORTS)]
    return range(first, first + _PORTS_TRIED)


def _listen(ports: Sequence[int]) -> socket.socket:
    """On the first of them that is free."""
    for port in ports:
        try:
            return socket.create_server(("127.0.0.1", port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
    raise UsageError(f"Cannot listen on port {port}: {cause}. Choose another with --port.")


class _Gallery:
    """The handlers of the gallery's requests."""

    def __init__(self, catalogues: Catalogues, answers: Answers) -> None:
        self._catalogues = catalogues
        self._answers = answers
        self._pictures = answers.pictures
        self._playback = Playback()

    def application(self, token: str) -> web.Application:
        app = web.Application(middlewares=[_guard], client_max_size=_MOST_BODY_BYTES)
        answers = self._answers
        for method, path, answer in (
            ("GET", "overview", answers.overview),
            ("GET", "rows", answers.rows),
            ("GET", "terms", answers.terms),
            ("GET", "changes", answers.changes),
            ("GET", f"history/{_ROW}", answers.history),
            ("PUT", f"edits/{_ROW}", answers.edit),
            ("POST", f"drafts/{_ROW}", answers.draft),
            ("POST", "preview", answers.preview),
            ("POST", "actions", answers.act),
            ("POST", "undo", answers.undo),
        ):
            app.router.add_route(method, f"/{token}/{path}", self._handler(answer))
        picture = rf"/{token}/{{size:small|large}}/{_ROW}/{{index:\d{{1,4}}}}"
        app.router.add_get(picture, self._picture)
        app.router.add_get(f"/{token}/{{form:clip|converted}}/{_ROW}", self._clip)
        app.router.add_get(f"/{token}/{{name:[a-z._]*}}", _file)
        app.on_response_prepare.append(_add_headers)
        return app

    def _handler(self, answer: Callable[[GalleryRequest], object]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                body = await request.read()
            except ConnectionError:  # The page gives up on a preview at the next letter typed.
                return web.Response(status=400)
            asked = GalleryRequest(
                await self._catalogue(request),
                *parsed(request.query),
                since=request.query.get("since", ""),
                name=_row_of(request) if "row" in request.match_info else None,
                body=body,
            )
            return _json(await asyncio.to_thread(answer, asked))

        return handle

    async def _catalogue(self, request: web.Request) -> Catalogue:
        """A page's first request names no snapshot, and so gets the latest."""
        return await asyncio.to_thread(self._catalogues.get, request.query.get("snapshot", ""))

    async def _picture(self, request: web.Request) -> web.Response:
        large = request.match_info["size"] == "large"
        making = None if large else self._pictures.expected(_row_of(request))
        if making is None:
            catalogue = await self._catalogue(request)
            entry = await asyncio.to_thread(catalogue.entry, _row_of(request))
            making = self._pictures.make(catalogue.snapshot, entry, large=large)
        made, index = await asyncio.wrap_future(making), int(request.match_info["index"])
        if index >= len(made.jpegs):
            return _json({"error": made.problem or "The row has no such picture."}, 404)
        return web.Response(body=made.jpegs[index], content_type="image/jpeg")

    async def _clip(self, request: web.Request) -> web.StreamResponse:
        catalogue = await self._catalogue(request)
        entry = await asyncio.to_thread(catalogue.entry, _row_of(request))
        convert = request.match_info["form"] == "converted"
        return await self._playback.send(request, catalogue.snapshot, entry, convert=convert)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    own_origin = origin == f"http://{host}" or (origin is None and request.method == "GET")
    if not (_OWN_HOST.fullmatch(host) and own_origin):
        return _refusal(request, "The gallery answers only its own page, on this machine.", 403)
    try:
        return await handler(request)
    except web.HTTPNotFound:
        return _refusal(request, _WRONG_ADDRESS, 404)
    except web.HTTPRequestEntityTooLarge:
        return _refusal(request, "That is too much for one request.", 413)
    except Stale as error:
        return _json({"error": str(error), "now": error.described}, 409)
    except (UsageError, UnicodeError) as error:
        return _refusal(request, str(error), 400)
    except CaptionAssetsError as error:
        return _refusal(request, str(error), 500)


def _refusal(request: web.Request, sentence: str, status: int) -> web.Response:
    """A person who opens the address in a tab gets the sentence alone."""
    if "text/html" in request.headers.get("Accept", ""):
        return web.Response(text=sentence, status=status)
    return _json({"error": sentence}, status)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _file(request: web.Request) -> web.Response:
    if request.match_info["name"] not in _FILES:
        raise web.HTTPNotFound
    path, kind = _FILES[request.match_info["name"]]
    body = files("caption_assets.review").joinpath(path).read_bytes()
    return web.Response(body=body, content_type=kind, charset="utf-8")


def _row_of(request: web.Request) -> RowName:
    parts = request.match_info
    return RowName(parts["shard"], int(parts["row"]), parts["content"])


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
