# Tags first, then a caption that is held to them.
stages:
  - name: tags
    preset: tags
  - name: caption
    prompt: >-
      These tags were given to this image: {column:tags}. Describe it in two sentences, leaving
      out any tag that is wrong.
    sampling:
      max_tokens: 160
