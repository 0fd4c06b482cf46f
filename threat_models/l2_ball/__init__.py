"""Bounded changes to one input."""
