"""What an export lacks, and why. Ask once it has made its pass over all the rows."""

from caption_assets.errors import CaptionAssetsError
from caption_assets.exports.rows import SOURCE_CHANGED, ExportRows
from caption_assets.store.chunks import Chunk
from caption_assets.store.lost_edits import lost_edits
from caption_assets.store.table import EARLIER_CAPTION, ResultsTable
from caption_assets.store.tally import listed


def absences(rows: ExportRows) -> list[str]:
    """Which of the dataset's it did not have."""
    chunks = list(rows.snapshot.chunks())
    wanted = sum(chunk.total - chunk.skipped for chunk in chunks)
    missing = wanted - sum(rows.statuses[name] for name in ("captioned", "failed", "skipped"))
    failed = rows.statuses["failed"] - rows.stand_ins["failed"]
    lines, run = [], rows.snapshot.dataset.command("run")
    lacking = "without a caption in" if rows.settings.format == "shards" else "absent from"
    if missing:
        absent = missing - rows.stand_ins["retryable"]
        lines.append(
            f"The dataset is incomplete: {missing:,} of {wanted:,} rows are missing, and "
            f"{'' if absent == missing else f'{absent:,} of them '}{lacking} the export. "
            f"`{run}` captions them."
        )
    if unread := len(rows.snapshot.uncounted()):
        lines.append(
            f"The dataset is incomplete: {unread:,} shard(s) have not been read. "
            f"`{run}` reads them."
        )
    if failed and rows.settings.rows == "captioned":
        listing = "--rows failed lists them."
        if rows.settings.format == "shards":
            lines.append(f"{failed:,} row(s) failed, and have no caption. In jsonl, {listing}")
        else:
            lines.append(f"{failed:,} row(s) failed, and are absent. {listing}")
    if (skipped := rows.snapshot.skipped_for()) and rows.settings.rows == "captioned":
        lines.append(
            f"{sum(skipped.values()):,} row(s) are skipped ({listed(skipped)}), and so are "
            f"{lacking} the export."
        )
    if SOURCE_CHANGED & rows.left_out.keys():
        lines.append(f"To caption the changed pictures: `{run}`, then export again.")
    if (missing or failed) and (earlier := _count_earlier(rows, chunks)):
        lines.append(
            f"{earlier:,} absent row(s) have a caption from an earlier recipe or from before "
            "a redo. --use-earlier exports those."
        )
    if lost := lost_edits(rows.snapshot, rows.edits):
        lines.append(
            f"{len(lost):,} edit(s) are absent, as no row has their picture. "
            f"`{rows.snapshot.dataset.command('edit', '--lost')}` lists them."
        )
    return lines + rows.snapshot.earlier_recipe_hint()


def raise_if_empty(rows: ExportRows) -> None:
    """Raises, with the cause, if none was delivered."""
    if not rows.delivered:
        raise nothing_to_export(rows)


def nothing_to_export(rows: ExportRows) -> CaptionAssetsError:
    status = rows.settings.rows
    if rows.left_out:
        causes = []
    elif rows.statuses[status] or (status == "all" and rows.statuses):
        causes = [f"No row matches {rows.settings.where!r}."]
    else:
        causes = ["No row has failed." if status == "failed" else "No row is captioned."]
    lines = ["There is nothing to export.", *causes, *rows.notes.lines(), *absences(rows)]
    return CaptionAssetsError("\n  ".join(lines))


def _count_earlier(rows: ExportRows, chunks: list[Chunk]) -> int:
    if rows.settings.use_earlier or rows.settings.rows != "captioned":
        return 0
    results = ResultsTable(rows.snapshot, rows.edits.captions, earlier=True)
    condition = f"list_contains(flags, '{EARLIER_CAPTION}') AND edit IS NULL"
    return sum(len(table.where(condition)) for table in results.chunks(chunks))
