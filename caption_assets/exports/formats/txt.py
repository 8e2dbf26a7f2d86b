"""A sidecar for each picture, as SimpleTuner, OneTrainer and ai-toolkit read them."""

from caption_assets.exports.sidecars import sidecar_format

FORMAT = sidecar_format(".txt")
