"""Agents who game a linear classifier, at a cost that is known only up to a set."""
