"""An index in PostgreSQL with pgvector, which is searched in the server."""
