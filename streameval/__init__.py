"""Clustering quality and drift, measured while events stream."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `streameval --help` does not wait for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
