"""The one execution path that every tool call takes."""
