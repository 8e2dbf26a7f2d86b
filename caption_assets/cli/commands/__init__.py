"""One module for each command. Each registers itself on `app` when it is imported."""
