"""Finding a variable's causal parents from environments in which others were intervened on."""
