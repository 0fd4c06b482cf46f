"""Methods for a new domain: whiten it, adapt to its inputs, or cheat with its labels."""
