# Edit freely; the next `caption-assets run` or `add` puts it in force.
source:
  media: all
  location: /PROJECT/curated
engine:
  price:
    input: 1
    output: 2
  kind: auto
  endpoints:
  - http://ENDPOINT/v1
skip:
- duplicate
chunk_size: 1000
model: stand-in
