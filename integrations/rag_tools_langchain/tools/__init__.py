"""Wrappers that run rag-tools tools in LangChain, and LangChain tools in rag-tools."""
