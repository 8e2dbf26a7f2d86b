load_from:
  - python_module: caption_assets.definitions
