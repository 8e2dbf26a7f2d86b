# Better captions for a crawl, keeping the names in its alt text. Small pictures are skipped
# before they are downloaded. Change the column names to those of your table.
preset: recaption:caption
where: width >= 256 AND height >= 256
rules:
  strip_openers: true
  banned_phrases: [stock photo, click here]
