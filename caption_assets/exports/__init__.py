"""Delivers a dataset's captions in the formats that trainers read. It makes no model call."""
