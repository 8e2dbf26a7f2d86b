"""Our own parsers against plainer ones, and against their inverses, on awkward text."""

import gzip
import io
import re
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from caption_assets.errors import UsageError
from caption_assets.review.current import Current
from caption_assets.review.edits import find_row
from caption_assets.sources import names
from caption_assets.sources.tables import lines
from caption_assets.steps.templates import names_in, render
from caption_assets.store.chunks import split_shard
from caption_assets.store.table import entries
from tests.intake.test_placing import placed
from tests.support.cli import cli
from tests.support.datasets import captioned
from tests.support.pictures import painted, write_parquet

with_fixtures = settings(suppress_health_check=list(HealthCheck))


def text_of(*pieces, most=12):
    piece = st.sampled_from(pieces) | st.characters(codec="utf-8")
    return st.lists(piece, max_size=most).map("".join)


PROSE = text_of("{", "}", "{{", "\\1", "\\g<0>", "%s", "col", "\n", " ").filter(
    lambda t: ":" not in t
)
NAMES = st.sampled_from(["a", "alt text", "a.b", "a:b", "é", "0", "\\1"])
FIELDS = st.sampled_from(["{column:%s}", "{col:%s}", "{ COLUMN : %s }"])
VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.binary() | st.dates() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.tuples(PROSE, FIELDS, NAMES), max_size=4), PROSE, text_of("{col:a}", "\\1"))
def test_a_template_is_its_prose_with_each_field_filled(parts, end, value):
    template = "".join(prose + field % name for prose, field, name in parts) + end
    values = {name: f"<{name}={value}>" for *_, name in parts}
    assert names_in(template) == [name for *_, name in parts]
    assert render(template, values) == "".join(p + values[name] for p, _, name in parts) + end


@given(text_of("{", "}", "col", "umn", ":", " ", "a", "{col:", most=20), VALUES)
def test_any_template_reads_exactly_the_names_that_it_declares(template, value):
    values = mock.Mock(get=mock.Mock(return_value=value))
    render(template, values).encode()
    assert [call.args[0] for call in values.get.call_args_list] == names_in(template)


PATHS = text_of(".", "..", "/", "/", ".jpg", ".JPG", "2", "10", "007", "a", "\\", " ", "\n")


@given(PATHS)
def test_a_stem_and_a_suffix_make_up_the_name(path):
    stem, suffix = names.stem(path), names.suffix(path)
    assert path.startswith(stem)
    assert path[len(stem) :].lower() == suffix
    assert re.fullmatch(r"(\.[^./]*)?", suffix)
    assert bool(suffix) == ("." in path.split("/")[-1])


@given(st.lists(st.integers(0, 10**19), unique=True), st.sampled_from(["%d.jpg", "a/IMG_%d/b.png"]))
def test_numbered_names_sort_by_their_numbers(numbers, form):
    assert sorted((form % n for n in numbers), key=names.natural) == [
        form % n for n in sorted(numbers)
    ]


@given(st.binary())
def test_a_name_of_any_bytes_becomes_valid_text_that_leads_back_to_them(raw):
    text, own = names.as_text(raw.decode(errors="surrogateescape"))
    assert (own or text.encode()) == raw
    text.encode()


KEYS = text_of(
    "..", "/", "/", "\\", "C:", "a", "A", ".jpg", ".", " ", "\0", "con", "zip://", "::", "x" * 300
)


@settings(with_fixtures, max_examples=12)
@given(st.lists(KEYS, min_size=20, max_size=20))
def test_rows_with_any_keys_get_one_file_each_inside_the_export(endpoint, keys):
    for folder in ("captions", "deep"):
        shutil.rmtree(folder, ignore_errors=True)
    table = pa.table({"image": [painted(n) for n in range(20)], "key": keys})
    pq.write_table(table, "a.parquet")
    captioned("a.parquet", endpoint)
    cli("export", "set", "--format", "txt", "--to", "deep/down/out")

    files = [path for path in Path("deep").rglob("*.txt") if path.is_file()]
    assert all(file.is_relative_to("deep/down/out") for file in files)
    texts = sorted(file.read_text(encoding="utf-8").strip() for file in files)
    assert texts == sorted(f"A picture of number {n}." for n in range(20))


MEMBERS = text_of("..", "/", ".", "a", "1", ".jpg", ".txt", ".json", "\udcff").filter(
    lambda t: "\0" not in t
)


@settings(with_fixtures, max_examples=12)
@given(st.lists(MEMBERS, min_size=8, max_size=8))
def test_a_tar_with_any_names_is_refused_or_gives_each_row_its_own_picture(endpoint, stems):
    shutil.rmtree("captions", ignore_errors=True)
    with tarfile.open("a.tar", "w") as archive:
        for number, stem in enumerate(stems):
            member, data = tarfile.TarInfo(f"{stem}{number}.jpg"), painted(number)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    try:
        snapshot = captioned("a.tar", endpoint)
    except UsageError:
        return
    for entry in entries(snapshot):
        assert entry.captions == [f"A picture of number {entry.record.key[-1]}."]


def test_a_job_id_finds_its_own_row_and_any_other_text_a_message(endpoint):
    for shard, name in enumerate(["a", "a chunk 0 idx 1", "a_chunk_0_idx_1", "é", "1"]):
        write_parquet(Path(f"data/{name}.parquet"), range(3 * shard, 3 * shard + 3))
    snapshot = captioned("data", endpoint, chunk_size=2)
    rows = {entry.job_id: entry.record for entry in entries(snapshot)}
    assert len(rows) == 15
    now = Current(snapshot)
    assert {job_id: find_row(now, job_id).record for job_id in rows} == rows

    @settings(with_fixtures, max_examples=60)
    @given(
        text_of(
            "a",
            "1",
            "a:chunk:0:idx:",
            ":chunk:",
            ":idx:",
            "0",
            "-1",
            "٢",
            "9" * 5000,
            "[",
            "\0",
            most=4,
        )
    )
    def look_up(text):
        try:
            found = find_row(now, text)
        except UsageError:
            return
        assert found.chunk.place.name == text.strip().partition(":")[0]
        assert found.record.row == int(text.rpartition(":")[2])

    look_up()


@given(
    st.lists(PATHS, min_size=1, max_size=4, unique=True), st.integers(1, 10**9), st.integers(1, 9)
)
def test_partition_keys_are_distinct_in_row_order_and_fit_for_dagster(paths, rows, chunks):
    manifest = placed([f"{path}x.parquet" for path in paths])
    everything = []
    for shard in manifest.listing.shards:
        shard, place = replace(shard, rows=rows), manifest.places[shard.id]
        own = list(split_shard(shard, place, None, -(-rows // chunks), "salt"))
        keys = [chunk.partition for chunk in own]
        assert keys == sorted(keys)
        for chunk in own:
            name, first, last = re.fullmatch(
                r"([\w-]+)_(\d+)-(\d+)_[0-9a-f]{8}", chunk.partition, re.ASCII
            ).groups()
            assert (name, int(first), int(last)) == (place.name, chunk.start, chunk.stop - 1)
        everything += keys
    # This refuses repeated keys, and those that its command line would split.
    dg.StaticPartitionsDefinition(everything)


@settings(max_examples=300)
@given(
    data=st.lists(st.sampled_from([b"\n", b"\n", b"\r", b"a", b"abcd", b"\xff", "é".encode()])).map(
        b"".join
    ),
    ending=st.sampled_from("\n\r"),
    block=st.integers(1, 9),
    cap=st.integers(1, 12),
    zipped=st.booleans(),
)
def test_lines_and_offsets_are_those_of_a_plain_split_from_any_start(
    data, ending, block, cap, zipped
):
    expected, offset = [], 0
    for piece in data.split(ending.encode()):
        if offset < len(data):
            text = piece.decode(errors="surrogateescape").rstrip("\r")
            expected.append((offset, text if len(piece) <= cap else None))
        offset += len(piece) + 1

    with mock.patch.multiple(lines, BLOCK_BYTES=block, MAX_LINE_BYTES=cap):
        stream = io.BytesIO(gzip.compress(data) if zipped else data)
        file = lines.TextFile(stream, "a.txt.gz" if zipped else "a.txt", "utf-8")
        assert list(file.lines(0, ending)) == expected
        for number in reversed(range(len(expected))):
            assert list(file.lines(expected[number][0], ending)) == expected[number:]
