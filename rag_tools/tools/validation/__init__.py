"""Validation of the arguments and the response of a tool."""
