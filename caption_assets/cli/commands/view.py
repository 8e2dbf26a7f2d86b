"""`view`: the gallery, on loopback."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import notify, say


@command("view", "Look and correct", "photos")
def view(
    name: NameArgument,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default, the same at each start, if free.")
    ] = None,
    no_open: Annotated[bool, Option("--no-open", help="Only print the address.")] = False,
    store: StoreFlag = None,
) -> None:
    """Look through pictures and captions in a browser, and correct them."""
    import asyncio

    from caption_assets.review.gallery.server import serve

    snapshot = open_snapshot(name, store)

    def announce(address: str) -> None:
        say(address)
        notify(f"Showing {snapshot.name}. Whoever has this address can edit it. Ctrl-C stops it.")
        if not no_open:
            _open_browser(address)

    words = ["redo", snapshot.name, "--resume", "--store", snapshot.dataset.store.location]
    redo_command = [sys.executable, "-m", "caption_assets", *words]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(snapshot, port, announce, notify, redo_command))


def _open_browser(address: str) -> None:
    import os
    import threading
    import webbrowser

    # With no desktop, Python would start a text browser in this terminal.
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
