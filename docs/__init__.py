"""The manual, which is installed so that a site can hold it."""
