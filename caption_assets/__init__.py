"""Caption image datasets with a vision-language model, with every row accounted for."""
