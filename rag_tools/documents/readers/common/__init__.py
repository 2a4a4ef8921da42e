"""Building blocks that the readers of several formats share."""
