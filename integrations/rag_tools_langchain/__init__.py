"""rag-tools in LangChain: converters for tools and retrievers, and tool selection for its agents."""

import lazy_loader

from rag_tools import MissingExtraError

try:
    import langchain  # noqa: F401
    import langchain_core  # noqa: F401
except ImportError as error:
    raise MissingExtraError("langchain") from error

# The public names are listed in __init__.pyi. Each module is imported on first use, so a program that only converts
# tools does not import LangChain's agents.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
