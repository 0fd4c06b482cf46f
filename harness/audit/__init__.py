"""Replays attacks, compares them with certificates, and decides each job's status."""
