"""Domain adaptation: whitening, training on target inputs, and an oracle with target labels."""
