"""Readers for OpenDocument text, spreadsheets and presentations.

They work on the XML, because the libraries that convert these formats also return hidden text, sheets and slides.
"""
