"""Label flips: the declaration, its witness, and the attack that works on any method."""
