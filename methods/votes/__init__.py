"""Votes in which the training examples themselves vote, with their labels."""
