"""Full-batch optimisers, whose training runs are studied."""
