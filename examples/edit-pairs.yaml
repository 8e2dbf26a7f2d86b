# Instructions for an image-editing model, from files of the same name in before/ and after/.
source:
  image_columns: [before, after]
prompt: >-
  The second image is an edit of the first. Write the one-sentence instruction that would have
  asked for that edit.
sampling:
  max_tokens: 96
