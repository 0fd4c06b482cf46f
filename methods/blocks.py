"""How many rows of a test-by-training matrix to work on at once. It never changes a result."""

from torch import Tensor

ON_GPU = 32_000_000  # entries


def per_product(width: int, like: Tensor) -> int:
    """Enough for an efficient matrix product, in memory that the allocator still recycles."""
    return max((3_500_000 if like.is_cpu else ON_GPU) // width, 1)


def per_pass(width: int, like: Tensor) -> int:
    """Few enough that a chain of elementwise steps stays in the processor's cache."""
    return max((400_000 if like.is_cpu else ON_GPU) // width, 1)
