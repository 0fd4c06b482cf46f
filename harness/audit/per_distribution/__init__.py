"""What threat models share whose certificate is a bound on accuracy over a set of distributions."""
