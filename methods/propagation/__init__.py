"""Deterministic ℓ2 certificates for small ReLU networks."""
