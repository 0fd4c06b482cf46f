"""Learners that share their training code and differ only in their objective over groups."""
