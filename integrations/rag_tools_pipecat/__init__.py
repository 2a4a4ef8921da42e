"""Run tools in a Pipecat pipeline, and use Pipecat's direct functions as your own."""

from rag_tools import MissingExtraError

try:
    import pipecat.services.llm_service  # noqa: F401
except ImportError as error:
    raise MissingExtraError("pipecat") from error

from rag_tools_pipecat.conversion import from_pipecat, to_pipecat
from rag_tools_pipecat.messages import ToolProgressFrame, ToolResultFrame

__all__ = ["ToolProgressFrame", "ToolResultFrame", "from_pipecat", "to_pipecat"]
