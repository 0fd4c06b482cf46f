"""Randomized smoothing with Gaussian noise on the inputs."""
