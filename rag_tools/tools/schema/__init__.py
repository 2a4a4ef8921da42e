"""JSON Schema generation, traversal and provider dialects."""
