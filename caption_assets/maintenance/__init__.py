"""Work on a dataset that calls no model: verifying, comparing, pruning and importing."""
