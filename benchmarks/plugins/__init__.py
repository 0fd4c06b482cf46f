"""Sound and false methods for audit_power.py, which registers one at a time as a plugin."""
