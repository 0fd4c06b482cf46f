"""Votes of models: an assignment of examples, a voter fitted on each share, and a rule."""
