"""What threat models share when the adversary attacks each test example afresh."""

from harness.per_example.audit import Adversary, Attempts
from harness.per_example.threat import PerExampleThreat

__all__ = ["Adversary", "Attempts", "PerExampleThreat"]
