"""What sources need for video: files that are streamed, spans, scenes, and the choice of media."""
