"""From a new method to a row on a published board: scaffold, check, submit and verify."""
