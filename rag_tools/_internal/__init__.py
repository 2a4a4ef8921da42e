"""Infrastructure shared by all packages: concurrency, cache files, SQLite connections and argument checks."""
