# Transcriptions of scans. Small print needs more pixels than a photo does.
preset: ocr
pictures:
  max_pixels: 4000000
sampling:
  max_tokens: 2048
