"""A module for each `LocalKind`. Its `plan` gives the servers that a stage needs."""
