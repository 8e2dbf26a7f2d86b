"""dataset.yaml as typed, validated models, one module per section."""
