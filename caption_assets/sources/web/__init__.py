"""Fetching the pictures of a URL list."""

from caption_assets.sources.web.downloader import Downloader

__all__ = ["Downloader"]
