# Edit freely; the next `caption-assets run` or `add` puts it in force.
source:
  location: /data/photos
engine:
  kind: auto
  endpoints:
  - http://127.0.0.1:38111/v1
prompts:
- Name the number.
chunk_size: 4
model: stand-in
