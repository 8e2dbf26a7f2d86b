"""The one exception tree. Each message names the cause and, where there is one, the remedy."""


class CaptionAssetsError(Exception):
    """A fault that the user can act on. The command line prints it with no traceback."""

    exit_code = 1


class UsageError(CaptionAssetsError):
    """Bad flags, settings or input."""

    exit_code = 2


class SourceError(UsageError):
    """The source is absent, empty, damaged or ambiguous."""


class StoreError(CaptionAssetsError):
    """The store cannot be read or written."""


class JobError(CaptionAssetsError):
    """A fault of the whole job, such as a wrong key. It stops the run and is charged to no row."""


class BudgetSpent(JobError):
    """The next request could take a run past --max-cost, or its dataset past the budget."""


class RowError(CaptionAssetsError):
    """One row's own failure. It is stored with the row, and the run goes on.

    `reason` is a short snake_case name that `status` counts by; `detail` is for a person. A
    failure that is not `permanent` leaves the row missing, for a later run to try again. It
    uses up one of the row's attempts, unless `costs_attempt` says that the row had no real try.
    """

    def __init__(
        self, reason: str, detail: str = "", *, permanent: bool = True, costs_attempt: bool = True
    ) -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail
        self.permanent = permanent
        self.costs_attempt = costs_attempt


class Incomplete(CaptionAssetsError):
    """A run did all that it could, and rows are still missing."""


class Alert(str):
    """A notice of trouble that stops nothing yet. A log that has levels shows it as a warning."""


class UnreadableFile(Alert):
    """The notice that a listing has left out a file which it could not read."""
