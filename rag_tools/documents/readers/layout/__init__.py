"""Finds the reading order, tables and headings in positioned text, from a PDF page or from OCR."""
