"""Numbered passages: how a model sees them, and how its answer cites them."""
