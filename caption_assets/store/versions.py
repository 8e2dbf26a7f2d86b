"""One version for a dataset's captions, by which Dagster and exports tell that they changed."""

from caption_assets.digests import digest
from caption_assets.store.edits import Edits
from caption_assets.store.replacements import replacements_version
from caption_assets.store.snapshot import Snapshot


def captions_version(snapshot: Snapshot) -> str:
    """Covers the rows, the recipe, the results and people's changes. It reads no result file."""
    storage, chunks = snapshot.dataset.storage, list(snapshot.chunks())
    # A result file's name holds its checksum.
    paths = sorted(file.path for _, files in snapshot.stored(chunks) for file in files)
    edits = Edits(storage).state()
    left_out = {content: (mark.keys, mark.kept) for content, mark in edits.left_out.items()}
    changes = edits.captions, left_out, edits.dismissed, replacements_version(storage)
    return digest([chunk.partition for chunk in chunks], paths, changes)
