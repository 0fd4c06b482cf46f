"""Methods that find the invariant subspace from each environment's moments."""
