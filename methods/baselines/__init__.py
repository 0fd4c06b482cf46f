"""Learners that defend against nothing."""
