from .document import Document, Section
from .readers import FileText, Reader, read_file

__all__ = ["Document", "FileText", "Reader", "Section", "read_file"]
