"""Causal discovery on observed variables."""
