"""Where a local server listens. Only this user can use it."""

import secrets
import socket
import tempfile
from pathlib import Path

import aiohttp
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

    async def healthy(self) -> bool:
        connector = aiohttp.UnixConnector(self.socket) if self.socket else None
        timeout = aiohttp.ClientTimeout(total=5)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.get(f"{self.origin}/health") as response,
            ):
                return response.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False
