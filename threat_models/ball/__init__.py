"""Changes to a test input that are small in a norm: the ℓ2 ball and the ℓ∞ ball."""
