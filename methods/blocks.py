"""Block sizes for test-by-training matrices. They affect speed and memory, never results."""

from torch import Tensor

ON_GPU = 32_000_000  # entries
LEAST_ROWS = 128  # with fewer, a product waits for memory and its time grows with width squared


def per_product(width: int, like: Tensor) -> int:
    """Return enough rows for a fast matrix product, in memory that the allocator can reuse."""
    least = min(LEAST_ROWS, 2 * ON_GPU // width)
    return max((3_500_000 if like.is_cpu else ON_GPU) // width, least, 1)


def per_pass(width: int, like: Tensor) -> int:
    """Return few enough rows that a chain of elementwise steps stays in the CPU's cache."""
    return max((400_000 if like.is_cpu else ON_GPU) // width, 1)
