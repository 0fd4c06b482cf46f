"""Predictors built from the generator, and not learned. They are shown, and never ranked."""
