"""Text analysis, the BM25 index and scoring, shared by tool selection and retrieval."""
