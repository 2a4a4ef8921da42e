"""Where an index is kept: a folder with one SQLite file, or Chroma."""
