"""A real S3 server, behind a gateway that fails on demand."""

from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.faults.promises import SLOTS, hear_out, saved, stall_after
from tests.support.datasets import asked
from tests.support.pictures import write_parquet
from tests.support.s3 import bucket, s3_server  # noqa: F401
from tests.support.web import OnAThread

pytestmark = pytest.mark.heavy

SLOW_DOWN = "<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class Gateway(OnAThread):
    """Answers 503 while it is `failing`. A write that creates a file always loses its reply."""

    def __init__(self, upstream):
        self._upstream = upstream
        self.failing = False
        self.replies_lost = 0

    async def serve(self, listener, stopping):
        async with aiohttp.ClientSession(auto_decompress=False) as self._session:
            runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=1)
            await runner.setup()
            await web.SockSite(runner, listener).start()
            await stopping.wait()
            await runner.cleanup()

    async def _handle(self, request):
        if "Expect" in request.headers:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.read()
        if self.failing:
            return web.Response(status=503, text=SLOW_DOWN)
        url = URL(self._upstream + request.raw_path, encoded=True)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        async with self._session.request(
            request.method,
            url,
            data=body or None,
            headers=headers,
            skip_auto_headers=["Content-Type"],
        ) as reply:
            if "If-None-Match" in request.headers and reply.ok:
                self.replies_lost += 1
                request.transport.abort()
            headers = {k: v for k, v in reply.headers.items() if k != "Transfer-Encoding"}
            return web.Response(status=reply.status, headers=headers, body=await reply.read())


def test_lost_replies_and_outages_of_the_store_cost_no_row(
    nursery,
    endpoint,
    bucket,  # noqa: F811
    s3_server,  # noqa: F811
    monkeypatch,
):
    write_parquet(Path("set.parquet"), range(90))
    words = ["run", "set.parquet", "--endpoint", endpoint.url, "--store", bucket]
    words += ["--chunk-size", 15, "--concurrency", SLOTS]

    def into_an_outage(**faults):
        go_on, goal = stall_after(endpoint, 20), endpoint.count + 20 + SLOTS
        with monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{gateway.port}")
            patch.setenv("AWS_MAX_ATTEMPTS", "1")
            gateway.failing = False
            victim = nursery.start(*words, **faults)
        victim.until(lambda: endpoint.count == goal)
        gateway.failing = True
        go_on.set()
        return victim

    with Gateway(s3_server.url) as gateway:
        impatient = into_an_outage(constants={"caption_assets.store.outages:OUTAGE_SECONDS": 1})
        assert "nothing committed is lost" in impatient.finish(1)
        assert len(saved(bucket)) < 90
        assert gateway.replies_lost

        write_parquet(Path("set.parquet"), range(100, 190))
        hear_out(endpoint)
        endpoint.reset()
        patient = into_an_outage()
        patient.until(lambda: "Waiting for it to recover" in patient.printed)
        gateway.failing = False
        patient.finish()
    assert saved(bucket) == asked(endpoint) == list(range(100, 190))
