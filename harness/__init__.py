"""Audited robustness benchmarks. `__init__.pyi` lists the public names."""

import lazy_loader

# Each is imported on first use, so that `harness --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
