# Edit freely; the next `caption-assets run` or `add` puts it in force.
source:
  location: /PROJECT/tars
engine:
  kind: auto
  endpoints:
  - http://ENDPOINT/v1
chunk_size: 3
model: stand-in
