"""Pictures with a number painted into them, which survives JPEG and resizing."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

COLUMNS, ROWS = 6, 4


def painted(number, size=(96, 64), format="JPEG"):
    """A grid of black and white cells that spell `number` in binary."""
    cells = bytes(255 * (number >> bit & 1) for bit in range(COLUMNS * ROWS))
    picture = Image.frombytes("L", (COLUMNS, ROWS), cells).resize(size, Image.Resampling.NEAREST)
    buffer = io.BytesIO()
    picture.convert("RGB").save(buffer, format)
    return buffer.getvalue()


def number_in(data):
    picture = Image.open(io.BytesIO(data))
    picture.draft("L", (COLUMNS * 4, ROWS * 4))
    cells = picture.convert("L").resize((COLUMNS, ROWS), Image.Resampling.NEAREST).tobytes()
    return sum((value > 127) << bit for bit, value in enumerate(cells))


def write_folder(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"{number:05}.jpg").write_bytes(painted(number))
    return folder


def write_parquet(path, numbers, row_group_size=70):
    """Each row's `number` column says what is painted into its `image`."""
    numbers = list(numbers)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": [painted(number) for number in numbers], "number": numbers})
    pq.write_table(table, path, row_group_size=row_group_size)
    return path
