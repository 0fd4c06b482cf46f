"""How probable it is that a language model emits a given phrase."""
