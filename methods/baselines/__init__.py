"""Baselines with no defence."""
