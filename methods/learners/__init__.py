"""Learners that differ only in their objective over groups. One engine fits them all."""
