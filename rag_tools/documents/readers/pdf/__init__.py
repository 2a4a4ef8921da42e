"""The PDF reader, built on PDFium."""
