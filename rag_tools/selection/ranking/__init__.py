"""Indexes tools and ranks them for a conversation.

Indexing:

- `indexed_tool` turns a tool into one embedding and a few weighted BM25 fields.
- `tool_index` holds all indexed tools, and computes dense scores and BM25 scores against them.
- `index_cache` saves a large index to disk.

Ranking, from `ranker.rank_tools` down:

- `ranker` mixes the scores of the latest user message with those of earlier turns.
- `message_scores` scores one message as a weighted mixture of its segments.
- `query_segmentation` splits a long message into segments. Each segment is one query, and most messages have one.
- `query_encoding` embeds a query as a whole, by clause and by word.
- `tool_scores` fuses the dense scores and BM25 scores of one query into a probability distribution over tools.
- `companions` boosts the tools that a top-ranked tool needs beside it. `prerequisites` infers them from required
  parameters, and `co_usage` from learned examples.
- `relevance` removes unrelated tools from a ranking, for `ToolSelector.find`.

`weights` holds the coefficients of all these steps.

A "row" is the index of a tool in one `ToolIndex`, and therefore in every array of per-tool values.
"""
