"""Inserted and deleted training examples."""
