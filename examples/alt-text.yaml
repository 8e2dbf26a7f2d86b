# Alt text for a web site's pictures. A wordy reply is asked for again, more firmly.
preset: alt-text
rules:
  max_words: 30
  retry_prompt: Say what this image shows in one sentence of at most 15 words.
