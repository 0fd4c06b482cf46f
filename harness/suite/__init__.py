"""From a suite's YAML to a validated plan of jobs."""
