"""Recognizes text in scanned pages and images, with the libraries of the `ocr` extra."""
