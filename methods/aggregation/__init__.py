"""Votes in which an inserted or deleted training example can move only a few voters."""
