"""The kinds of step, by the name that a stage's `kind:` gives."""

from caption_assets.steps.base import Stage
from caption_assets.steps.chat.stage import ChatStage
from caption_assets.steps.judges.match import MatchStage
from caption_assets.steps.judges.verify import VerifyStage
from caption_assets.steps.python import PythonStage

KINDS: dict[str, type[Stage]] = {
    "chat": ChatStage,
    "python": PythonStage,
    "match": MatchStage,
    "verify": VerifyStage,
}
