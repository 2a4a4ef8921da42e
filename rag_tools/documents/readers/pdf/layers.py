"""Hides the text in a PDF page's hidden layers (optional content).

PDFium extracts such text, and has no call that tells whether a layer is on. It does obey the layers when it renders,
so a layer is hidden if the page looks the same without it.
"""

import ctypes
from collections import defaultdict
from typing import Any

from pypdfium2 import raw

_RENDER_SIZE_PIXELS = 800


def deactivate_hidden_layers(page: Any) -> None:
    """Deactivate the text and form objects in hidden layers. Call this before the text of `page` is loaded."""
    objects_by_layer: defaultdict[tuple[str, ...], list[Any]] = defaultdict(list)
    handle = page.raw
    for index in range(raw.FPDFPage_CountObjects(handle)):
        page_object = raw.FPDFPage_GetObject(handle, index)
        if (layers := _get_layer_names(page_object)) and _may_draw_text(page_object):
            objects_by_layer[layers].append(page_object)
    original_pixels = _render_pixels(page) if objects_by_layer else b""
    for page_objects in objects_by_layer.values():
        _set_active(page_objects, is_active=False)
        _set_active(page_objects, is_active=_render_pixels(page) != original_pixels)


def _get_layer_names(page_object: Any) -> tuple[str, ...]:
    names = []
    for index in range(raw.FPDFPageObj_CountMarks(page_object)):
        mark = raw.FPDFPageObj_GetMark(page_object, index)
        if _get_mark_string(raw.FPDFPageObjMark_GetName, mark) == "OC":
            names.append(_get_mark_string(raw.FPDFPageObjMark_GetParamStringValue, mark, b"Name"))
    return tuple(names)


def _get_mark_string(getter: Any, *arguments: Any) -> str:
    byte_count = ctypes.c_ulong()
    buffer = (ctypes.c_ushort * 256)()
    getter(*arguments, buffer, ctypes.sizeof(buffer), byte_count)
    return bytes(buffer)[: max(byte_count.value - 2, 0)].decode("utf-16-le", "replace")


def _may_draw_text(page_object: Any) -> bool:
    """Return False also for invisible text, which is how scanners store the text that they have recognized."""
    object_type = raw.FPDFPageObj_GetType(page_object)
    if object_type == raw.FPDF_PAGEOBJ_TEXT:
        return bool(raw.FPDFTextObj_GetTextRenderMode(page_object) != raw.FPDF_TEXTRENDERMODE_INVISIBLE)
    return bool(object_type == raw.FPDF_PAGEOBJ_FORM)


def _set_active(page_objects: list[Any], *, is_active: bool) -> None:
    for page_object in page_objects:
        raw.FPDFPageObj_SetIsActive(page_object, is_active)


def _render_pixels(page: Any) -> bytes:
    bitmap = page.render(scale=_RENDER_SIZE_PIXELS / max(*page.get_size(), 1), grayscale=True, draw_annots=False)
    try:
        return bytes(bitmap.buffer)
    finally:
        bitmap.close()
