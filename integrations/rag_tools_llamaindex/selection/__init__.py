"""Tool selection in LlamaIndex agents."""
