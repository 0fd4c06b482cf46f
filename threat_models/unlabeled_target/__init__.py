"""An observed shift without labels: the DIS2 bound on error, and estimates of it."""
