"""Loose pictures, each in a file of its own."""

from caption_assets.sources.folders.batches import KIND, Batches
from caption_assets.sources.folders.entries import list_pictures
from caption_assets.sources.folders.reader import FolderReader

__all__ = ["KIND", "Batches", "FolderReader", "list_pictures"]
