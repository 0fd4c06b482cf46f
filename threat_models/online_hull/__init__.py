"""The online game over mixtures of groups (Rosenfeld, Ravikumar and Risteski, 2022)."""
