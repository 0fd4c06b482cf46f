"""Bounded latent shift: a test domain is a bounded linear change of the training ones."""
