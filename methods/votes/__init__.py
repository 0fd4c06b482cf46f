"""Votes in which one flipped label moves at most one vote."""
