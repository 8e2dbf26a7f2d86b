# Captions for a LoRA on a CLIP-based model, whose trainer reads 75 tokens.
#   caption-assets run ./photos --config examples/lora-training.yaml
#   caption-assets export photos --format txt --to ./photos --prefix "ohwx, "
prompt: >-
  Describe this image in at most 40 words: the subject's pose and clothing, the setting, and the
  lighting. State only what can be seen.
sampling:
  max_tokens: 96
rules:
  strip_openers: true
  max_words: 55
  banned_phrases: [appears to be, possibly]
