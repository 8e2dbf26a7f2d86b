"""The port that the UI last had may since have gone to another program."""

import socketserver
import threading
from pathlib import Path

import pytest

from tests.support.cli import cli
from tests.support.pictures import write_folder

OK = b"HTTP/1.0 200 OK\r\n\r\n"


@pytest.mark.parametrize("reply", [OK + b'{"ok": true}', OK + b"[]", b"SSH-2.0-OpenSSH\r\n"])
def test_another_program_at_the_uis_address_stops_no_command(reply, endpoint, monkeypatch):
    asked = []

    class Other(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n")).lower()
            asked.append(self.rfile.read(int(head.partition(b"content-length:")[2].split()[0])))
            self.wfile.write(reply)

    with socketserver.TCPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("CAPTION_ASSETS_UI", f"http://127.0.0.1:{server.server_address[1]}")
        try:
            photos = write_folder(Path("photos"), [1])
            cli("add", photos, "--endpoint", endpoint.url, "--model", endpoint.model)
        finally:
            server.shutdown()
    assert asked
