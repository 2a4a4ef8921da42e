"""The text form of a chunk's key: `Passage.chunk_id`, and the id of a record in Chroma. It is stored data."""

from rag_tools.knowledge.stores.protocol import ChunkId


def format_chunk_id(version: str, position: int) -> str:
    """Return the id of the chunk at `position` in a document's `version`."""
    return f"{version}:{position}"


def parse_chunk_id(chunk_id: str) -> ChunkId:
    """Return the store's key for a result of `format_chunk_id`. An empty id gives a key that no store has."""
    version, _, index = chunk_id.rpartition(":")
    return version, int(index or 0)
