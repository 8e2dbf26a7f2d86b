"""The cpu engine: a small OpenAI-compatible server on loopback. It takes vLLM's flags and key."""

import argparse
import asyncio
import json
import os
import queue
import secrets
import socket
import threading
import traceback
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from caption_assets.engines.local.cpu_protocol import ChatRequest, Completion, Rejected

if TYPE_CHECKING:
    from caption_assets.engines.local.cpu_model import Job

BATCH_SIZE = 8
GATHER_SECONDS = 0.1
MAX_REQUEST_BYTES = 256 * 1024 * 1024


class Service:
    """The HTTP routes, which queue each request for the model's thread."""

    def __init__(self, name: str, key: str) -> None:
        self._name = name
        self._authorization = f"Bearer {key}".encode()
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def has_jobs(self) -> bool:
        return not self._jobs.empty()

    def next_jobs(self, under_way: int) -> "list[Job]":
        """As many as fit in a batch beside those under way. With none, it waits for the first."""
        batch = [] if under_way else [self._jobs.get()]
        with suppress(queue.Empty):
            while under_way + len(batch) < BATCH_SIZE:
                batch.append(self._jobs.get(timeout=GATHER_SECONDS))
        return batch

    def serve(self, listener: socket.socket) -> None:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_REQUEST_BYTES)
        app.router.add_get("/health", self._health)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._chat)
        web.run_app(app, sock=listener, handle_signals=False, handler_cancellation=True, print=None)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.path != "/health" and not secrets.compare_digest(given, self._authorization):
            return web.json_response({"error": "Unauthorized"}, status=401)
        try:
            return await handler(request)
        except Rejected as error:
            kind = {400: "BadRequestError", 404: "NotFoundError"}.get(error.status, "ServerError")
            body = {"message": str(error), "type": kind, "param": error.param, "code": error.status}
            return web.json_response({"error": body}, status=error.status)

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response(
            {"object": "list", "data": [{"id": self._name, "object": "model"}]}
        )

    async def _chat(self, request: web.Request) -> web.Response:
        try:
            chat = msgspec.json.decode(await request.read(), type=ChatRequest)
        except msgspec.DecodeError as error:
            raise Rejected(str(error), "body") from error
        if chat.model != self._name:
            raise Rejected(f"The model `{chat.model}` does not exist.", "model", 404)
        future: Future[Completion] = Future()
        self._jobs.put((chat, future))
        try:
            completion = await asyncio.wrap_future(future)
        except Rejected:
            raise
        except Exception as error:
            traceback.print_exc()
            raise Rejected(f"{type(error).__name__}: {error}", status=500) from error
        return web.json_response(completion.as_reply(self._name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--revision")
    parser.add_argument("--trust-remote-code", action="store_true")
    parser.add_argument("--mm-processor-kwargs", type=json.loads, default={})
    options = parser.parse_args()
    # The port is taken before the slow part, while it is still known to be free.
    listener = socket.create_server(("127.0.0.1", options.port))

    from caption_assets.engines.local.cpu_model import Model

    model = Model(
        options.model,
        options.mm_processor_kwargs,
        revision=options.revision,
        trust_remote_code=options.trust_remote_code,
    )
    service = Service(options.served_model_name, os.environ["VLLM_API_KEY"])
    threading.Thread(target=service.serve, args=[listener], daemon=True).start()
    while True:
        model.answer(service.next_jobs(model.under_way), service.has_jobs)


if __name__ == "__main__":
    main()
