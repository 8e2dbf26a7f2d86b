"""What keeps the outputs for a clip apart from those for other frames of it."""

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.base import Call
from caption_assets.steps.base import Stage, StepInput


def with_frames(stage: Stage, call: Call, row: StepInput) -> Call:
    """A clip's call, with the video settings in its fingerprint. Any other call stays as it is.

    They are in no stage's own fingerprint, so that changing them costs no picture a new call.
    """
    if not row.media.is_clip or stage.settings.text_only:
        return call
    return replace(call, fingerprint=digest(call.fingerprint, row.media.frames_fingerprint))
