"""What a method uses beside its training data, counting the methods and networks inside it."""

from harness.contracts.kinds import find_parts
from harness.contracts.method import Method
from harness.networks import Network


def uses_of(method: Method) -> frozenset[str]:
    declared = (part.declaration.uses for part in find_parts(Method, method))
    return frozenset[str]().union(*declared, *(part.uses for part in find_parts(Network, method)))


def reads_cells(method: Method) -> bool:
    """Whether it is, or wraps, a fitted estimator, which gets the inputs before any step."""
    return any(part.is_fitted for part in find_parts(Method, method))


def fitted_elsewhere(method: Method) -> bool:
    """Whether it brings weights that were learned outside this run."""
    return reads_cells(method) or any(
        part.trained_elsewhere for part in find_parts(Network, method)
    )
