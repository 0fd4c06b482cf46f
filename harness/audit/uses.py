"""What a method uses beside its training data, counting the methods and networks inside it."""

from harness.contracts.kinds import nested
from harness.contracts.method import Method
from harness.networks import Network


def uses_of(method: Method) -> frozenset[str]:
    declared = (part.declaration.uses for part in nested(Method, method))
    return frozenset[str]().union(*declared, *(part.uses for part in nested(Network, method)))
