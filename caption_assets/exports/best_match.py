"""`export --best-match`: for each row, whichever of the scored texts fits its picture best."""

from caption_assets.errors import UsageError
from caption_assets.exports.templates import stage_texts
from caption_assets.steps.base import Stage
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.judges.match import MatchStage
from caption_assets.steps.plan import Recipe
from caption_assets.steps.templates import as_text
from caption_assets.store.edits import laid_over
from caption_assets.store.table import Entry


class BestMatch:
    """Compares the exported stage with every other text that the same model has scored."""

    def __init__(self, recipe: Recipe, exported: Stage) -> None:
        judges = [stage for stage in recipe.stages if isinstance(stage, MatchStage)]
        own = next((stage for stage in judges if stage.target is exported), None)
        self._rivals = [
            stage
            for stage in judges
            if own and stage.fingerprint == own.fingerprint and stage.target is not exported
            if stage.target is None or stage.target.schema == TEXT
        ]
        if own is None or not self._rivals or exported.schema != TEXT:
            raise UsageError(
                f"--best-match needs `match` stages with one model, for the text of "
                f"'{exported.name}' and for another text. Add them to the recipe and run it, as in "
                "`- {name: match, kind: match}` and `- {name: alt_match, kind: match, of: alt}`."
            )
        self._own = own
        self._shows_edits = exported is recipe.caption_stage

    def texts(self, entry: Entry, own: list[str], first_position: int = 0) -> list[str]:
        """The best rival replaces the lowest-scoring text if it beats it, but never a person's."""
        edited = laid_over(entry.edit, ()) if self._shows_edits else {}
        scores = stage_texts(entry, self._own)[first_position:][: len(own)]
        contested = {
            at: float(score)
            for at, score in enumerate(scores)
            if score and first_position + at not in edited
        }
        score, rival = max(self._scored_rivals(entry), default=(-1.0, ""))
        worst = min(contested, key=contested.__getitem__, default=None)
        if worst is None or contested[worst] >= score:
            return own
        return [*own[:worst], rival, *own[worst + 1 :]]

    def _scored_rivals(self, entry: Entry) -> list[tuple[float, str]]:
        found = []
        for stage in self._rivals:
            if stage.target:
                texts = stage_texts(entry, stage.target)
            else:
                texts = [as_text(entry.metadata.get(stage.source_column or "")).strip()]
            pairs = zip(stage_texts(entry, stage), texts, strict=False)
            found += [(float(score), text) for score, text in pairs if score and text]
        return found
