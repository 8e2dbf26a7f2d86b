"""Input far past each cap of docs/limits.md, in a process that has little memory and time."""

import gzip
import json
import struct
import tarfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiohttp import web

from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from tests.support.datasets import added, captioned_numbers, tally
from tests.support.pictures import painted, write_folder
from tests.support.web import PictureHost

pytestmark = pytest.mark.heavy

GIB = 1 << 30
CAPPED = {"capped": {"mebibytes": 1800, "seconds": 60}, "without_dagster": True}
"""Most of the memory is address space that allocators and threads reserve, and never touch."""


def sparse(path, head=b"", size=64 * GIB):
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(size)


def deflated(block, times):
    """A raw deflate stream of `block * times`, which takes no longer to make than one block."""
    packer = zlib.compressobj(9, wbits=-15)
    return (packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)) * times + packer.flush()


def gzip_bomb(size):
    return gzip.compress(b"x" * (16 << 20)) * (size >> 24)


def gzip_reply(size):
    return b"\x1f\x8b\x08" + bytes(7) + deflated(b" " * (1 << 20), size >> 20)


def png(side, *chunks):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    pixels = b"\x78\xda" + deflated(bytes(side + 1), side)
    chunks = [(b"IHDR", header), *chunks, (b"IDAT", pixels), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*one) for one in chunks)


def outcome(nursery, endpoint, source, *flags):
    """The numbers that a capped run captions, and why its other rows fail."""
    nursery.run("run", source, "--name", "set", "--endpoint", endpoint.url, *flags, **CAPPED)
    snapshot = Snapshot(Store().dataset("set"))
    return captioned_numbers(snapshot), tally(snapshot).reasons


def test_loose_pictures_and_sidecars(nursery, endpoint):
    folder = write_folder(Path("photos"), [1, 2, 3])
    sparse(folder / "00002.txt", b"A caption. ")
    sparse(folder / "huge.jpg", painted(9))
    (folder / "bomb.png").write_bytes(png(100_000))
    jpeg = painted(9)
    size_at = jpeg.index(b"\xff\xc0") + 5
    (folder / "bomb.jpg").write_bytes(jpeg[:size_at] + b"\xff\xdc" * 2 + jpeg[size_at + 4 :])
    gif = painted(9, format="GIF")
    (folder / "bomb.gif").write_bytes(gif[:6] + b"\xff" * 4 + gif[10:])
    # A small picture whose profile and comment each unpack to 8 GiB.
    packed = b"name\0\0\x78\xda" + deflated(bytes(1 << 20), 8 << 10)
    (folder / "00000.png").write_bytes(png(64, (b"iCCP", packed), (b"zTXt", packed)))

    reasons = {"too_large": 1, "too_many_pixels": 3}
    assert outcome(nursery, endpoint, folder) == ([0, 1, 2, 3], reasons)


def test_members_of_a_tar(nursery, endpoint):
    members = {"1.jpg": 0, "1.txt": 4 * GIB, "2.jpg": 4 * GIB, "3.jpg": 0}
    with open("a.tar", "wb") as file:
        for name, size in members.items():
            data, member = painted(int(name[0])), tarfile.TarInfo(name)
            member.size = size or len(data)
            file.write(member.tobuf())
            end = file.tell() + -(-member.size // 512) * 512
            file.write(data)
            file.seek(end)
        file.write(bytes(1024))
    assert outcome(nursery, endpoint, "a.tar") == ([1, 3], {"too_large": 1})


def test_rows_of_a_list(nursery, endpoint):
    write_folder(Path("data"), [1, 2])
    good = [json.dumps({"image": f"0000{number}.jpg"}) for number in (1, 2)]
    crowded = json.dumps({"image": ["00001.jpg"] * 100_000})
    deep = '{"image": "00001.jpg", "tags": ' + "[" * 1_000_000 + "]" * 1_000_000 + "}"
    before, after = f"{good[0]}\n", f"\n{crowded}\n{deep}\n{good[1]}\n"
    parts = [gzip.compress(before.encode()), gzip_bomb(GIB // 2), gzip.compress(after.encode())]
    Path("data/a.jsonl.gz").write_bytes(b"".join(parts))

    reasons = {"line_too_long": 1, "too_many_pictures": 1, "malformed_row": 1}
    assert outcome(nursery, endpoint, "data/a.jsonl.gz") == ([1, 2], reasons)


def test_other_columns_of_a_table(nursery, endpoint):
    notes = ["short", "x" * (64 << 20), "short"]
    table = pa.table({"image": [painted(n) for n in range(3)], "number": range(3), "notes": notes})
    pq.write_table(table, "a.parquet", compression="zstd", row_group_size=1)
    assert outcome(nursery, endpoint, "a.parquet") == ([0, 2], {"row_too_large": 1})


class BombHost(PictureHost):
    async def _answer(self, request):
        if request.path == "/0.jpg":
            return web.Response(body=gzip_reply(8 * GIB), headers={"Content-Encoding": "gzip"})
        return await super()._answer(request)


def test_downloads(nursery, endpoint):
    with BombHost() as host:
        urls = [host.url(0), host.url(1), host.url(2) + "x" * 10**7]
        pq.write_table(pa.table({"url": urls, "number": range(3)}), "a.parquet")
        found = outcome(nursery, endpoint, "a.parquet", "--allow-private-hosts")
    assert found == ([1], {"too_large": 1, "bad_url": 1})


def test_replies(nursery, endpoint):
    bomb = gzip_reply(8 * GIB)

    async def script(request):
        if request.numbers == [1]:
            return web.Response(body=bomb, headers={"Content-Encoding": "gzip"})
        if request.numbers == [2]:
            return web.Response(body=b"[" * 4_000_000)
        if request.numbers == [3]:
            reply = web.StreamResponse()
            await reply.prepare(request.http)
            while True:
                await reply.write(bytes(1 << 20))
        return None

    endpoint.script = script
    folder = write_folder(Path("photos"), range(8))
    assert outcome(nursery, endpoint, folder) == ([0, 4, 5, 6, 7], {"engine_error": 3})


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv.gz", lambda: gzip_bomb(32 * GIB), "line of over 64 MiB"),
        (
            "a.jsonl",
            lambda: b"".join(b'{"url": "http://a/", "%d": 1}\n' % n for n in range(10**6)),
            "10,000",
        ),
    ],
    ids=["first line", "keys"],
)
def test_lists_that_are_refused_whole(nursery, endpoint, name, content, said):
    Path(name).write_bytes(content())
    assert said in nursery.run("add", name, "--endpoint", endpoint.url, code=2, **CAPPED)


def test_a_pattern_and_a_condition(nursery, endpoint):
    write_folder(Path("photos"), [1])
    add = ["add", "--endpoint", endpoint.url]
    assert "1,000,000 names" in nursery.run(*add, "{0..999999999999}.tar", code=2, **CAPPED)
    condition = "true or " * 100_000 + "true"
    assert "100,000" in nursery.run(*add, "photos", "--where", condition, code=2, **CAPPED)


LAUGHS = "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9 if n else 'ha'}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "over 1 MiB"),
        ("json_schema: " + "[" * 500_000, "at most 50 deep"),
        (LAUGHS, "at most 50,000 values"),
        (
            "stages: [" + "".join(f"{{name: s{n}}}, " for n in range(5000)) + "]",
            "at most 64 stages",
        ),
    ],
    ids=["size", "nesting", "aliases", "stages"],
)
def test_settings_in_a_config_file_or_in_the_store(nursery, endpoint, text, said):
    added(write_folder(Path("photos"), [1]), endpoint)
    for path, flags in (("a.yaml", ["--config", "a.yaml"]), ("captions/set/dataset.yaml", [])):
        if text is None:
            sparse(path)
        else:
            Path(path).write_text(f"source: {{location: photos}}\n{text}", encoding="utf-8")
        assert said in nursery.run("run", "set", *flags, code=2, **CAPPED)
