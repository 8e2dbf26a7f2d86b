# One JSON object for each product photo.
prompt: Give this product's category, its main colours and a one-sentence description, as JSON.
sampling:
  max_tokens: 256
  temperature: 0.2
json_schema:
  type: object
  additionalProperties: false
  required: [category, colours, description]
  properties:
    category: {enum: [clothing, footwear, furniture, electronics, other]}
    colours: {type: array, items: {type: string}, maxItems: 3}
    description: {type: string}
