"""Causal discovery and regression, on observed variables from several environments."""
