"""The exception tree. Every error that the library raises derives from RagToolsError."""

from pathlib import Path


class RagToolsError(Exception):
    """The base class of all errors raised by rag-tools."""


class UsageError(RagToolsError, ValueError):
    """A function of the library received an invalid argument."""


class ToolDefinitionError(RagToolsError):
    """A tool's declaration is invalid, or the tool cannot be converted.

    Args:
        *args: The message.
        tool_name: The name of the tool, if it has one.
    """

    def __init__(self, *args: object, tool_name: str | None = None) -> None:
        super().__init__(*args)
        self.tool_name = tool_name


class ToolError(RagToolsError):
    """Raise this in a tool to report a failure to the model. The model reads the message."""


class EmbeddingError(RagToolsError):
    """An embedding model could not be loaded, or its service failed.

    Args:
        *args: The message.
        status_code: The HTTP status of the response, if the service sent one.
    """

    def __init__(self, *args: object, status_code: int | None = None) -> None:
        super().__init__(*args)
        self.status_code = status_code


class KnowledgeError(RagToolsError):
    """An index could not be opened, synced or searched.

    Args:
        *args: The message.
        path: The local file or directory that caused the error, if there is one.
        status_code: The HTTP status of the response, if a server sent one.
    """

    def __init__(self, *args: object, path: Path | None = None, status_code: int | None = None) -> None:
        super().__init__(*args)
        self.path = path
        self.status_code = status_code


class ReadError(KnowledgeError):
    """The file at `path` could not be read. A sync reports the reason and continues with the next file."""


class DocumentNotFoundError(KnowledgeError):
    """The index has no document with the requested source."""


class ModelError(RagToolsError):
    """A chat model is not configured, rejected a request or returned an incomplete response.

    Args:
        *args: The message.
        status_code: The HTTP status of the response, if the provider sent one.
    """

    def __init__(self, *args: object, status_code: int | None = None) -> None:
        super().__init__(*args)
        self.status_code = status_code


class MissingExtraError(RagToolsError, ImportError):
    """A feature was used without the optional dependencies that it needs.

    Args:
        extra: The name of the extra that installs them.
    """

    def __init__(self, extra: str) -> None:
        super().__init__(extra)
        self.extra = extra

    def __str__(self) -> str:
        return (
            f'This feature needs the "{self.extra}" extra of rag-tools. Install rag-tools[{self.extra}] from where you '
            f'got rag-tools; in a clone: pip install ".[{self.extra}]"'
        )
