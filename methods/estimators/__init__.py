"""Classifiers with scikit-learn's interface: by import path, from a file, or from Python."""
