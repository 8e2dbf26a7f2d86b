"""Where a local server listens. Only this user can use it."""

import http.client
import secrets
import socket
import tempfile
from pathlib import Path

import msgspec

_MAX_SOCKET_BYTES = 100  # The systems' limits are 104 and 108.


class Address(msgspec.Struct, frozen=True):
    key: str
    socket: str | None = None
    port: int | None = None

    @classmethod
    def unix(cls) -> "Address":
        name = Path(f"caption-assets-{secrets.token_hex(8)}", "socket")
        path = tempfile.gettempdir() / name
        if len(bytes(path)) > _MAX_SOCKET_BYTES:
            path = "/tmp" / name
        return cls(secrets.token_hex(24), socket=str(path))

    @classmethod
    def loopback(cls) -> "Address":
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return cls(secrets.token_hex(24), port=probe.getsockname()[1])

    @property
    def origin(self) -> str:
        return "http://localhost" if self.socket else f"http://127.0.0.1:{self.port}"

    @property
    def arguments(self) -> list[str]:
        return ["--uds", self.socket] if self.socket else ["--port", str(self.port)]

    def healthy(self) -> bool:
        """Blocks for a few seconds at most. A supervisor is much smaller without aiohttp."""
        try:
            with socket.socket(socket.AF_UNIX if self.socket else socket.AF_INET) as link:
                link.settimeout(5)
                link.connect(self.socket or ("127.0.0.1", self.port))
                connection = http.client.HTTPConnection("localhost")
                connection.sock = link
                connection.request("GET", "/health")
                with connection.getresponse() as response:
                    response.read()
                    return response.status == 200
        except (OSError, http.client.HTTPException):
            return False
