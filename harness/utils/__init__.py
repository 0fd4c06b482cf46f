"""Files, the cache, hashes, hardware, progress and intervals. Nothing here knows of suites."""
