"""Captions that CaptionFlow has already paid for."""
