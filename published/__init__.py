"""The published boards' records, and the stored features that some of them read."""
