"""Collects the example queries from which a selector learns."""
