"""Documents that a loader produced with a source but no id, and which stored ones they replace."""
