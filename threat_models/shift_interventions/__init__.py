"""Shifts of the mean of (x, y), like those between the training environments, and stronger."""
