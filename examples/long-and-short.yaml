# A long and a short caption of each picture, for text-to-image pretraining. The second stage
# reads the first's words, so it costs no picture tokens.
stages:
  - name: long
    preset: detailed
  - name: short
    text_only: true
    prompt: "Give one sentence of at most 20 words that sums this up: {column:long}"
    sampling:
      max_tokens: 64
rules:
  strip_openers: true
