# Edit freely; the next `caption-assets run` or `add` puts it in force.
source:
  location: /data/photos
engine:
  kind: auto
  endpoints:
  - http://127.0.0.1:41579/v1
chunk_size: 4
prompts:
- Name the number.
model: stand-in
