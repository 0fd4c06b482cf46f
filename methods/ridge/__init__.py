"""Ridge regression on one-hot labels, and its exact certificate."""
