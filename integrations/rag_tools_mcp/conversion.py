"""`to_mcp` and `from_mcp`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

from mcp import Client, ClientSession

from rag_tools import ChatModel, KnowledgeBase, Tool, ToolSelector
from rag_tools.adapters import as_toolbox, check_integer
from rag_tools_mcp.tools.connection import ServerAddress
from rag_tools_mcp.tools.headers import Headers, HeadersOption
from rag_tools_mcp.tools.remote_tools import RemoteTools
from rag_tools_mcp.tools.server import ServerOptions, ToolServer

type ToolSource = Tool | Callable[..., Any] | Mapping[str, Any] | KnowledgeBase


def to_mcp(
    tools: ToolSource | Iterable[ToolSource] | ToolSelector,
    *,
    name: str = "rag-tools",
    deps: Any = None,
    model: ChatModel | None = None,
    page_size: int | None = None,
    **options: Unpack[ServerOptions],
) -> ToolServer:
    """Create an MCP server for tools.

    Args:
        tools: A tool or a list of tools. A `KnowledgeBase` is served as a `RAGTool`. For a `ToolSelector`, the server
            lists only `find_tools`, `call_tool`, the selector's `always` tools and up to three retrieval tools.
        name: The name that identifies the server to clients.
        deps: The `ToolContext.deps` of every call.
        model: The model behind `ToolContext.stream_chunks`.
        page_size: The number of tools in one page of `tools/list`. By default there is one page.
        **options: Passed to the SDK's `Server`, such as `instructions`.

    Returns:
        The SDK's `Server`, with the additional method `run_stdio`.

    Raises:
        ToolDefinitionError: An item is not a tool, or two tools have the same name.
        UsageError: `page_size` is not a positive integer.
    """
    if page_size is not None:
        check_integer(page_size, "page_size")
    catalog = tools if isinstance(tools, ToolSelector) else as_toolbox(tools)
    return ToolServer(catalog, name, deps, model, page_size, options)


def from_mcp(
    client: Client | ClientSession | ServerAddress,
    *,
    headers: HeadersOption | None = None,
    list_headers: Headers | None = None,
) -> RemoteTools:
    """Convert the tools of an MCP server.

    Args:
        client: A connected `Client` or `ClientSession`, which the caller closes. Or a `Client` that is not connected
            yet, a URL, `StdioServerParameters` or a server: then the connection runs on its own thread until the
            `with` block ends, one of the tools is closed or the program exits.
        headers: HTTP headers for a URL: a dict, or a sync or async function of the call's `ToolContext`. Calls with
            different headers use different connections.
        list_headers: The headers for listing the tools, which has no call. Defaults to `headers` if that is a dict.

    Returns:
        The tools. Await the result, enter it with `with` or `async with`, or use it as a list.

    Raises:
        UsageError: `client` is connected, but no event loop is running in this thread; or `headers` is given
            without a URL.
    """
    return RemoteTools(client, headers, list_headers)
