"""Linear classifiers for agents who game them."""
