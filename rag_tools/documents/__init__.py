"""Reads files into sections, splits them into chunks, and formats passages with citations."""

import lazy_loader

# The names are listed in __init__.pyi. Lazy imports keep NumPy and pydantic out of the reader worker processes.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
