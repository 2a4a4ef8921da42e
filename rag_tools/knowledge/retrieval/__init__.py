"""Searches a store, or a retriever from another framework."""
