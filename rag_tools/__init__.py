"""Typed tools for any agent framework, semantic tool selection, and cited answers from documents."""

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi. Each package is imported on first use, so a program that only defines
# tools does not import NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
