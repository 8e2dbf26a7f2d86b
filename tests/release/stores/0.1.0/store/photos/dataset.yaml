# Edit freely; the next `caption-assets run` or `add` puts it in force.
# A flag that changes a setting rewrites this file, and keeps yours as dataset.yaml.old.
source:
  location: /data/photos
engine:
  kind: auto
  endpoints:
  - http://127.0.0.1:38365/v1
chunk_size: 4
prompts:
- Name the number.
model: stand-in
