"""Builds the frameworks' own tool retrievers, each as a function from a query to tool names, best first."""

import asyncio
import warnings

from benchmarks.peer_embedders import build_langchain_embeddings, build_llamaindex_embedding


def build_langchain_embedding_retriever(definitions, embedder, k):
    from langchain.agents.middleware.tool_search import EmbeddingToolRetriever

    return _build_langchain_retriever(
        definitions, lambda: EmbeddingToolRetriever(build_langchain_embeddings(embedder), k=k)
    )


def build_langchain_bm25_retriever(definitions, k):
    from langchain.agents.middleware.tool_search import BM25ToolRetriever

    return _build_langchain_retriever(definitions, lambda: BM25ToolRetriever(k=k))


def build_llamaindex_retriever(definitions, embedder, k):
    from llama_index.core import VectorStoreIndex
    from llama_index.core.objects import ObjectIndex
    from llama_index.core.tools import FunctionTool, ToolMetadata

    def build_tool(function):
        arguments_model = _build_arguments_model(function["parameters"])
        return FunctionTool(_ignore_call, ToolMetadata(function["description"], function["name"], arguments_model))

    tools = [build_tool(definition["function"]) for definition in definitions]
    index = ObjectIndex.from_objects(
        tools, index_cls=VectorStoreIndex, embed_model=build_llamaindex_embedding(embedder)
    )
    retriever = index.as_retriever(similarity_top_k=k)
    return lambda query: [tool.metadata.name for tool in retriever.retrieve(query)]


def build_ratel_retriever(definitions, embeddings_url, k):
    """Ratel's hybrid search, which gets its embeddings from an OpenAI-compatible endpoint."""
    from ratel_ai import ExecutableTool, ToolCatalog

    catalog = ToolCatalog(method="hybrid", embedding={"url": f"{embeddings_url}/embeddings", "model": "minilm"})
    tools = [
        ExecutableTool(
            id=function["name"],
            name=function["name"],
            description=function["description"],
            input_schema=function["parameters"],
            execute=_ignore_call,
        )
        for function in (definition["function"] for definition in definitions)
    ]

    async def register_tools():
        await catalog.register(tools)

    asyncio.run(register_tools())
    return lambda query: [hit.tool_id for hit in asyncio.run(catalog.search_async(query, k))]


def _build_arguments_model(schema):
    """Return a stand-in for a pydantic model. LlamaIndex embeds its JSON Schema, and uses nothing else of it."""
    return type("Arguments", (), {"model_json_schema": staticmethod(lambda: schema)})


def _build_langchain_retriever(definitions, create_retriever):
    from langchain_core.tools import StructuredTool

    tools = [
        StructuredTool(
            name=function["name"],
            description=function["description"],
            args_schema=function["parameters"],
            func=_ignore_call,
        )
        for function in (definition["function"] for definition in definitions)
    ]
    with warnings.catch_warnings(action="ignore"):  # The retrievers warn that they are in beta.
        retriever = create_retriever()
    return lambda query: [hit.tool.name for hit in retriever.retrieve(query, tools, None)]


def _ignore_call(**arguments):
    """Retrieval never calls a tool."""
