"""What threat models share whose certificate is a bound on accuracy over a set of distributions."""

from harness.audit.per_distribution.counts import GroupCounts
from harness.audit.per_distribution.threat import DistributionThreat, Subject

__all__ = ["DistributionThreat", "GroupCounts", "Subject"]
