"""`CaptionResults`, which `caption`, `add` and `load` return."""

import os
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

from caption_assets.errors import UsageError
from caption_assets.library.display import Display
from caption_assets.library.status import StatusReport, counts_in_words
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import listed

if TYPE_CHECKING:
    import datasets  # type: ignore[import-untyped]
    import duckdb
    import pyarrow as pa

    from caption_assets.exports.run import Outcome


class CaptionResults:
    """A dataset's rows and captions, read from the store at each call.

    It keeps to the rows and the recipe that were in force when it was made, so two of them can
    compare two prompts. Later captions and edits of those rows show in it.
    """

    _alive: ClassVar[weakref.WeakSet["CaptionResults"]] = weakref.WeakSet()

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.name = snapshot.name
        self._alive.add(self)

    @classmethod
    def sources_in_use(cls) -> set[str]:
        """The locations that this process's results still read."""
        return {each.snapshot.manifest.settings["source"]["location"] for each in cls._alive}

    def status(self, *, partitions: bool = False, endpoints: bool = False) -> dict[str, Any]:
        """The dict that `status --json` prints."""
        return StatusReport(self._counted()).as_dict(partitions=partitions, endpoints=endpoints)

    def to_arrow(self, *, facts: bool = False) -> "pa.Table":
        """Every row, in source order and in memory. With `facts`, it has that column too."""
        from caption_assets.library.table import CaptionTable

        return CaptionTable(self._counted(), "embedded", facts=facts).reader().read_all()

    def to_dataset(self, *, facts: bool = False) -> "datasets.Dataset":
        """The same table with the source's features. Folders and tars gain `image` or `video`."""
        from caption_assets.library.hugging_face import as_dataset
        from caption_assets.library.table import CaptionTable

        table = CaptionTable(self._counted(), "all", facts=facts)
        media = self.snapshot.manifest.listing.media
        return as_dataset(table.reader().read_all(), table.file_column, media)

    def sql(self, query: str, *, facts: bool = False) -> "duckdb.DuckDBPyRelation":
        """A DuckDB query over `captions`: the table less its pictures, streamed at each scan."""
        from caption_assets.library.table import CaptionTable
        from caption_assets.store.sql import connect

        # The query is the caller's own, so it may read and write files.
        connection = connect(enable_external_access=True)
        connection.register("captions", CaptionTable(self._counted(), "none", facts=facts))
        return connection.sql(query)

    def export(self, to: str | os.PathLike[str], **flags: Any) -> "Outcome":
        """Write the captions, as `export` does with the same flags."""
        from pydantic import ValidationError

        from caption_assets.exports import run
        from caption_assets.library.keywords import refuse_unknown
        from caption_assets.settings.exports import ExportSettings

        refuse_unknown(flags, ExportSettings.model_fields, also=())
        given = {flag: value for flag, value in flags.items() if value is not None}
        to = os.fspath(to)
        if to.strip() and "://" not in to:
            to = os.path.abspath(os.path.expanduser(to))
        try:
            settings = ExportSettings.model_validate(given | {"to": to})
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(
                f"{problem['loc'][0]} cannot be {problem['input']!r}. {problem['msg']}."
            ) from None
        notify = Display().notify
        outcome = run.export(self._counted(), settings, notify)
        for warning in outcome.warnings:
            notify(f"Warning: {warning}")
        return outcome

    def summary(self) -> str:
        """The counts in one line, with the reasons for rows that have no caption."""
        tally = StatusReport(self._counted()).tally
        reasons = listed(tally.reasons | tally.retryable)
        return counts_in_words(self.name, tally) + (f" ({reasons})" if reasons else "")

    def __repr__(self) -> str:
        return f"<CaptionResults {self.summary()}>"

    def _counted(self) -> Snapshot:
        self.snapshot.take_in_counts()
        return self.snapshot
