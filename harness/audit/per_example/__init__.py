"""The audit of certificates that are a radius for each test example."""
