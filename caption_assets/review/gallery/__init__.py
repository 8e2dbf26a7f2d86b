"""The gallery: a dataset's pictures beside their captions, in a browser."""
