"""Reads Jupyter notebooks: Markdown cells, code and text output."""

import json
import re
from pathlib import Path
from typing import Any

from rag_tools.documents.readers.common.decoding import read_text
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.html import add_html
from rag_tools.documents.readers.markdown import add_markdown
from rag_tools.errors import ReadError

_OBJECT_REPR_PATTERN = re.compile(r"\[?<[^\n]*>\]?")


def read_notebook(path: Path) -> FileText:
    """Return the cells and their outputs, under the Markdown cells' headings."""
    outline = Outline()
    notebook = json.loads(read_text(path, outline.add_warning))
    if not isinstance(notebook, dict) or "cells" not in notebook:
        raise ReadError("not a notebook of format 4; open it in Jupyter and save it again")
    for cell in notebook["cells"]:
        source = "".join(cell.get("source") or "")
        if cell.get("cell_type") == "markdown":
            add_markdown(source, outline)
        else:
            outline.add_code(source)
        for output in cell.get("outputs") or ():
            _add_output(output, outline)
    return outline.build_file_text(str((notebook.get("metadata") or {}).get("title") or ""))


def _add_output(output: dict[str, Any], outline: Outline) -> None:
    data = output.get("data") or {}
    html = "".join(data.get("text/html", ""))
    plain_text = "".join(output.get("text") or data.get("text/plain", ""))
    if "<table" in html:
        add_html(html, outline)
    elif "text/markdown" in data:
        add_markdown("".join(data["text/markdown"]), outline)
    elif "ename" in output:
        outline.add_paragraph(f"{output['ename']}: {output.get('evalue', '')}")
    elif not (data and _OBJECT_REPR_PATTERN.fullmatch(plain_text)):
        outline.add_paragraph(plain_text)
