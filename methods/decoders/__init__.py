"""Ways to draw a response from a language model."""
