"""Deterministic certificates for ReLU networks, in the ℓ2 and ℓ∞ balls."""
