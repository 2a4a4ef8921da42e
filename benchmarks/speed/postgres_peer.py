"""LlamaIndex's PGVectorStore in hybrid mode, with the same chunks and vectors as the index that it is compared with.

It has the settings of its documentation's HNSW example, and indexes on the filtered fields. It is queried directly,
without a retriever, and returns its two result lists unfused.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched

from rag_tools import Document
from tests.support.postgres_server import PostgresServer

_HNSW_OPTIONS = {"hnsw_m": 16, "hnsw_ef_construction": 64, "hnsw_ef_search": 40}
_DOCUMENTS_PER_WRITE = 200


@contextmanager
def open_peer_search(
    server: PostgresServer, documents: Iterable[Document], embedder, filter_fields: Iterable[str]
) -> Iterator[Callable]:
    """Store each paragraph of `documents` as a node, and yield a function of a query, `k` and an equality filter."""
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
    from llama_index.vector_stores.postgres import PGVectorStore

    def open_store(hnsw_options):
        return PGVectorStore.from_params(
            connection_string=server.url.replace("postgresql", "postgresql+psycopg2"),
            async_connection_string=server.url.replace("postgresql", "postgresql+asyncpg"),
            hybrid_search=True,
            embed_dim=embedder.dimension,
            hnsw_kwargs=hnsw_options,
            indexed_metadata_keys={(name, "float") for name in filter_fields},
        )

    def search(query, k, where):
        filters = where and MetadataFilters(filters=[MetadataFilter(key=key, value=where[key]) for key in where])
        vector = embedder.embed_queries([query])[0].tolist()
        return store.query(VectorStoreQuery(vector, k, query_str=query, mode="hybrid", filters=filters)).nodes

    # Building the graph after the rows are written is faster.
    store = open_store(None)
    for batch in batched(documents, _DOCUMENTS_PER_WRITE):
        nodes = [TextNode(text=text, metadata=item.metadata) for item in batch for text in item.text.split("\n\n")]
        for node, vector in zip(nodes, embedder.embed_documents([node.text for node in nodes]), strict=True):
            node.embedding = vector.tolist()
        store.add(nodes)
    store.client.dispose()
    store = open_store(dict(_HNSW_OPTIONS))
    store.add([])
    server.execute("VACUUM ANALYZE")
    try:
        yield search
    finally:
        store.client.dispose()
