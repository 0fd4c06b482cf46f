"""Runs a plan: splits its jobs into tasks, sends them to workers, and stores the records."""
