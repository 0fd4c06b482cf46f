"""The record format, the folder that stores records, and imported logs."""
