"""Everything that knows about Dagster. Its colours and checks are views of the store."""
