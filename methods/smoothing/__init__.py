"""Randomized smoothing over the training labels."""
