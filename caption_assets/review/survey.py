"""What a dataset's captions are like, counted by DuckDB in one pass over the results table."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.review.phrases import shared_phrases
from caption_assets.steps.text import UNSPACED, count_words
from caption_assets.store import sql
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry, ResultsTable

if TYPE_CHECKING:
    import duckdb

PLACEHOLDER_ROWS = 5
"""One picture in this many rows, or behind this many URLs, is a likely placeholder."""
_LISTED = 12
_PHRASE_SAMPLE = "SELECT left(text, 2000) FROM captions ORDER BY hash(rowid) LIMIT 2000"
_OPENING = re.compile(rf"[{UNSPACED}]{{1,6}}|(?:\S{{1,40}}\s+){{0,2}}\S{{1,40}}")

# A file that does not decode, such as an error page, has failed already.
_PLACEHOLDERS = f"""
SELECT sha256, sum(rows), min(place, {PLACEHOLDER_ROWS}) FROM (
    SELECT picture.sha256, count(*) AS rows, min(place) AS place
    FROM (SELECT unnest(pictures) AS picture, * FROM results)
    WHERE (picture.format IS NOT NULL OR status <> 'failed')
        AND reason IS DISTINCT FROM 'placeholder'
    GROUP BY picture.sha256, coalesce(picture.url, place::TEXT)
) GROUP BY ALL HAVING count(*) >= {PLACEHOLDER_ROWS} ORDER BY 2 DESC, 1 LIMIT {_LISTED}
"""
_REPEATS = f"""SELECT {{0}}, count(*) FROM captions WHERE {{0}} IS NOT NULL
GROUP BY ALL HAVING count(*) > 1 ORDER BY 2 DESC, 1 LIMIT {_LISTED}"""


@dataclass
class Repeat:
    """A text, or a picture's hash, that several rows have."""

    text: str
    count: int
    examples: list[Entry] = field(default_factory=list)

    @property
    def counted(self) -> tuple[str, int]:
        return self.text, self.count


@dataclass
class CaptionSurvey:
    """What the report shows of the captions."""

    lengths: Counter[int]
    """Captions by their number of words."""
    edited: int
    openings: list[Repeat]
    phrases: list[tuple[str, int]]
    """Those that many captions share, each with its count among `phrase_sample` captions."""
    phrase_sample: int
    repeated: list[Repeat]
    placeholders: list[Repeat]
    samples: list[Entry]
    failures: dict[str, Entry]
    """A row for each reason."""


def survey(snapshot: Snapshot) -> CaptionSurvey:
    results = ResultsTable(snapshot)
    with (
        tempfile.TemporaryDirectory(prefix="caption-assets-") as folder,
        sql.connect(f"{folder}/survey", memory_limit="200MB", preserve_insertion_order=False) as db,
    ):
        chunks = list(snapshot.chunks())
        _load(db, results, {chunk.partition: at for at, chunk in enumerate(chunks)})

        def ask(query: str) -> list[Any]:
            return db.execute(query).fetchall()

        def entries(places: list[list[int]]) -> list[Entry]:
            return list(filter(None, (results.entry(chunks[at], row) for at, row in places)))

        drawn = ask(f"SELECT place FROM results WHERE done ORDER BY lot LIMIT {_LISTED}")
        failed = ask("SELECT min(place) FROM results WHERE status = 'failed' GROUP BY reason")
        sample = [text for (text,) in ask(_PHRASE_SAMPLE)]
        return CaptionSurvey(
            lengths=Counter(dict(ask("SELECT words, count(*) FROM captions GROUP BY ALL"))),
            edited=ask("SELECT count(*) FROM results WHERE edited")[0][0],
            openings=[Repeat(*row) for row in ask(_REPEATS.format("opening"))],
            phrases=shared_phrases(sample)[:_LISTED],
            phrase_sample=len(sample),
            repeated=[Repeat(*row) for row in ask(_REPEATS.format("text"))],
            placeholders=[Repeat(sha, n, entries(at)) for sha, n, at in ask(_PLACEHOLDERS)],
            samples=entries([place for (place,) in drawn]),
            failures={str(e.record.reason): e for e in entries([place for (place,) in failed])},
        )


def _load(db: "duckdb.DuckDBPyConnection", results: ResultsTable, order: dict[str, int]) -> None:
    """Copy what is counted to the disk, so that memory does not grow with the rows."""
    db.execute(
        """CREATE TABLE captions (text TEXT, words INT, opening TEXT);
        CREATE TABLE results (place BIGINT[], lot UBIGINT, status TEXT, reason TEXT, edited BOOL,
            done BOOL, pictures STRUCT(sha256 TEXT, format TEXT, url TEXT)[])"""
    )
    for chunk in results.chunks():
        texts = pc.list_flatten(chunk.table["captions"]).to_pylist()
        described = {
            "text": texts,
            "words": list(map(count_words, texts)),
            "opening": [start and start[0] for start in map(_OPENING.search, texts)],
        }
        db.register("texts", pa.table(described))
        db.register("chunk", chunk.table)
        db.execute("INSERT INTO captions FROM texts")
        db.execute(
            """INSERT INTO results SELECT [?, row], hash(job_id), status, reason, edit IS NOT NULL,
                len(captions) > 0, pictures FROM chunk""",
            [order[chunk.chunk.partition]],
        )
