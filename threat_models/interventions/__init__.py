"""Interventions on the environmental features of a known generator, or a list of observed ones."""
