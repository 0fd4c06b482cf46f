"""From a plan to records: jobs are cut into tasks, and workers of any back end perform them."""
