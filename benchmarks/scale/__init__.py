"""What large datasets cost in time and memory, each figure beside its target."""
