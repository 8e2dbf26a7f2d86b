import random
from contextlib import suppress

import pyarrow as pa
import pytest

from caption_assets.errors import SourceError
from tests.support.pictures import number_in, painted
from tests.tables.reading import Table


def write(path, writer, rows=50):
    labels = pa.array([f"label {n % 3}" for n in range(rows)]).dictionary_encode()
    table = pa.table({"image": [painted(n) for n in range(rows)], "label": labels})
    with pa.OSFile(str(path), "wb") as sink, writer(sink, table.schema) as out:
        out.write_table(table, max_chunksize=7)
    return path


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_both_layouts_are_read_from_any_row(tmp_path, writer):
    source = Table(write(tmp_path / "t.arrow", writer))
    assert source.survey.rows == 50
    assert source.fetched < source.file.size / 5
    rows = source.rows([6, 7, 30, 49])
    assert [(number_in(row.pictures[0]), row.metadata) for row in rows] == [
        (n, {"label": f"label {n % 3}"}) for n in (6, 7, 30, 49)
    ]


def test_what_datasets_saves_is_read(tmp_path):
    import datasets

    cells = [{"bytes": painted(n), "path": f"{n}.jpg"} for n in range(3)]
    dataset = datasets.Dataset.from_dict({"scan": cells, "text": list("abc")})
    dataset.cast_column("scan", datasets.Image()).save_to_disk(tmp_path / "saved")
    rows = Table(next((tmp_path / "saved").glob("*.arrow"))).rows()
    assert [(row.key, number_in(row.pictures[0]), row.metadata["text"]) for row in rows] == [
        (f"{n}.jpg", n, text) for n, text in enumerate("abc")
    ]


@pytest.mark.parametrize("lost", [8, 9, 2000, 10**9])
def test_a_cut_stream_is_never_a_shorter_one(tmp_path, lost):
    path = write(tmp_path / "t.arrow", pa.ipc.new_stream)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(SourceError, match=r"t\.arrow is damaged or cut short"):
        Table(path)


def test_garbled_headers_raise_nothing_but_source_errors(tmp_path):
    path = write(tmp_path / "t.arrow", pa.ipc.new_stream, rows=2)
    clean, dice, read = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        data = bytearray(clean)
        data[dice.randrange(700)] = dice.randrange(256)
        path.write_bytes(data)
        with suppress(SourceError):
            read += bool(Table(path).rows([0]))
    assert 0 < read < 300
