"""The files that are the truth: manifests, results and edits, and the views computed from them."""
