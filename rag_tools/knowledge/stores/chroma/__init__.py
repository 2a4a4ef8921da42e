"""Indexes on Chroma, and read access to Chroma collections that other programs created."""
