# Edit freely; the next `caption-assets run` or `add` puts it in force.
source:
  location: hf://datasets/fixture/table
where: number != 101
chunk_size: 4
stages:
- name: long
  preset: detailed
- name: short
  text_only: true
  prompts:
  - 'Sum up: {column:long}'
engine:
  kind: auto
  endpoints:
  - http://127.0.0.1:38111/v1
model: stand-in
