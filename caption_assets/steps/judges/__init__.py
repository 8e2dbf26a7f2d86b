"""The steps that score a text against its picture: `match` and `verify`."""
