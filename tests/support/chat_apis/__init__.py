"""The three APIs that ChatServer speaks: what each rejects, and how it encodes a scripted reply."""
