"""Players of the online game."""
