"""Selects the reader for a file and runs it, in a worker process where the format needs one."""
