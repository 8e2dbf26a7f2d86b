"""A gallery in a thread of this process, and a client for it."""

import asyncio
import itertools
import json
import queue
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from caption_assets.review.gallery.server import serve

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Client:
    def __init__(self, address):
        self.address = address
        self.origin = address.rsplit("/", 2)[0]
        self.listing, self._turns = {}, itertools.count()

    def send(self, path, method="GET", body=None, **headers):
        url = (self.origin if path.startswith("/") else self.address) + path
        try:
            reply = _direct.open(urllib.request.Request(url, body, headers, method=method))
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.headers, reply.read()

    def get(self, path, **query):
        status, _, body = self.send(f"{path}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)

    def page(self, **query):
        while (page := self.get("rows", **query))["rows"] is None:
            pass
        return page

    def rows(self, **query):
        """All that a new search finds."""
        self.listing = {"tab": "test", "turn": next(self._turns), **query}
        found = []
        while True:
            page = self.page(start=len(found), **self.listing)
            found += page["rows"][len(found) - page["start"] :]
            if page["finished"] and len(found) == page["total"]:
                return found

    def post(self, path, **body):
        """Within the last search."""
        url, data = f"{path}?{urlencode(self.listing)}", json.dumps(body).encode()
        status, _, reply = self.send(url, "POST", data, Origin=self.origin)
        return status, json.loads(reply)

    def keys(self, **query):
        return [row["key"] for row in self.rows(**query)]

    def edit(self, row, text, position=0, snapshot="", **headers):
        """Over what `row` shows."""
        shown = {one["position"]: one["text"] for one in row["shown"]}
        correction = {"position": position, "replaces": shown.get(position), "text": text}
        body, path = json.dumps(correction).encode(), f"edits/{row['id']}?snapshot={snapshot}"
        headers = {"Origin": self.origin} | headers
        status, _, reply = self.send(path, "PUT", body, **headers)
        return status, json.loads(reply)["row"] if status == 200 else json.loads(reply)


def aside(work, *arguments, **settings):
    """Playwright's event loop has this thread, and a run needs one of its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments, **settings).result()


@contextmanager
def gallery(snapshot, port=None):
    started = queue.SimpleQueue()

    async def main():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        with suppress(asyncio.CancelledError):
            await serve(snapshot, port, lambda address: started.put((address, task, loop)), print)

    thread = threading.Thread(target=asyncio.run, args=[main()], daemon=True)
    thread.start()
    address, task, loop = started.get(timeout=120)
    try:
        yield Client(address)
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
