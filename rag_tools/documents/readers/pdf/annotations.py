"""Extracts the annotations that a PDF page displays: text boxes, form values, strikeouts and links."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

_HIDDEN_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW


class Stroke(NamedTuple):
    """A horizontal line in page coordinates, which may strike out text."""

    left: float
    right: float
    y: float


class Link(NamedTuple):
    """A link over the text that a horizontal line in page coordinates crosses."""

    left: float
    right: float
    y: float
    url: str


class Annotations(NamedTuple):
    """What the annotations of one page add to its text."""

    texts: list[str]
    strikeouts: list[Stroke]
    links: list[Link]


def extract_annotations(document: Any, page: Any) -> Annotations:
    """Return the displayed annotations of `page`. Pop-up comments are left out."""
    texts: list[str] = []
    strokes: list[Stroke] = []
    links: list[Link] = []
    form = document.formenv
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        is_hidden = raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN_FLAGS
        subtype = None if is_hidden else raw.FPDFAnnot_GetSubtype(annotation)
        if subtype == raw.FPDF_ANNOT_FREETEXT:
            texts.append(get_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))
        elif subtype == raw.FPDF_ANNOT_STRIKEOUT:
            strokes += _get_strokes(annotation)
        elif subtype == raw.FPDF_ANNOT_LINK:
            links += _get_links(document, annotation)
        elif subtype == raw.FPDF_ANNOT_WIDGET and form:
            value = get_string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
            if value not in ("", "Off"):
                texts.append(f"{get_string(raw.FPDFAnnot_GetFormFieldName, form, annotation)}: {value}")
        raw.FPDFPage_CloseAnnot(annotation)
    return Annotations(list(filter(None, texts)), strokes, links)


def _get_links(document: Any, annotation: Any) -> Iterator[Link]:
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
    box = raw.FS_RECTF()
    if action and raw.FPDFAction_GetType(action) == raw.PDFACTION_URI and raw.FPDFAnnot_GetRect(annotation, box):
        url = ctypes.create_string_buffer(raw.FPDFAction_GetURIPath(document, action, None, 0) + 1)
        raw.FPDFAction_GetURIPath(document, action, url, len(url))
        yield Link(box.left, box.right, (box.top + box.bottom) / 2, url.value.decode("utf-8", "replace"))


def _get_strokes(annotation: Any) -> Iterator[Stroke]:
    quad = raw.FS_QUADPOINTSF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        if raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad):
            x_values = (quad.x1, quad.x2, quad.x3, quad.x4)
            yield Stroke(min(x_values), max(x_values), (quad.y1 + quad.y2 + quad.y3 + quad.y4) / 4)


def get_string(getter: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium getter twice: for the size of its UTF-16 result, and then for the result."""
    byte_count = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (byte_count // 2))()
    getter(*arguments, buffer, byte_count)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())
