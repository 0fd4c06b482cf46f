"""`harness report`: from data and a model, to a suite and one page of its results."""
