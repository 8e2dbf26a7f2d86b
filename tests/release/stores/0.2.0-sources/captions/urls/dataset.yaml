# Edit freely; the next `caption-assets run` or `add` puts it in force.
source:
  location: /PROJECT/urls/list.csv
engine:
  kind: auto
  endpoints:
  - http://ENDPOINT/v1
chunk_size: 3
download:
  allow_private_hosts: true
model: stand-in
