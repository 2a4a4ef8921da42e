"""The chat application behind `rag-tools web`. It needs the "web" extra."""

from importlib.util import find_spec

from rag_tools.errors import MissingExtraError

if find_spec("nicegui") is None:
    raise MissingExtraError("web")

from rag_tools.web.server import get_data_directory, serve_chatbot

__all__ = ["get_data_directory", "serve_chatbot"]
