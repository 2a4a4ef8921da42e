"""Recognizes the text of one page image with RapidOCR, whose models are in its wheel and run on ONNX Runtime."""

import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.layout.fragments import LINE_END_HYPHEN, Fragment, Page, group_lines
from rag_tools.documents.readers.ocr.result_cache import ResultCache
from rag_tools.errors import ReadError

MAX_IMAGE_SIDE_PIXELS = 2000
_LINE_END_HYPHEN_PATTERN = re.compile(r"(?<=[^\W\d]{2})-$")
_MIN_LINE_CONFIDENCE = 0.6
_MIN_UPRIGHT_CONFIDENCE = 0.9  # Below this mean, the page is also tried upside down.
# A detected box includes a margin around its text. These are fractions of its height.
_FONT_SIZE_FRACTION = 0.8
_BOX_MARGIN_FRACTION = 0.15


class _Result(NamedTuple):
    """The detected lines. `boxes` has the four corners of each, clockwise from the top left."""

    boxes: NDArray[np.float64]
    texts: list[str]
    scores: list[float]
    image_height: int

    @property
    def confidence(self) -> float:
        return float(np.average(self.scores, weights=list(map(len, self.texts)))) if self.texts else 0.0

    @property
    def is_sideways(self) -> bool:
        widths, heights = np.ptp(self.boxes, axis=1).T
        return bool(heights.sum() > 1.5 * widths.sum())


def check_page_count(page_count: int) -> None:
    """Raise `ReadError` if one file has too many pages to recognize."""
    if page_count > limits.MAX_OCR_PAGES:
        raise ReadError(
            f"too large: it has {page_count:,} scanned pages, over the limit of {limits.MAX_OCR_PAGES:,}; "
            "split it into smaller files"
        )


def recognize_page(image: Image) -> Page:
    """Return the text of `image`, whichever side is up. The result is cached."""
    pixels = np.asarray(image.convert("RGB"))[:, :, ::-1]  # RapidOCR takes BGR.
    result_cache = ResultCache(repr(pixels.shape).encode() + pixels.tobytes())
    if (page := result_cache.load()) is None:
        page = _build_page(_recognize_upright(pixels))
        result_cache.save(page)
    return page


@cache
def _load_engine() -> Any:
    from rapidocr import RapidOCR

    # The per-line orientation classifier turns some upright lines over, so orientation is decided per page.
    return RapidOCR(params={"Global.log_level": "critical", "Global.use_cls": False, "Global.text_score": 0.0})


def _recognize_upright(pixels: NDArray[np.uint8]) -> _Result:
    result = _run_engine(pixels)
    if result.is_sideways:
        pixels = np.rot90(pixels)
        result = _run_engine(pixels)
    if result.texts and result.confidence < _MIN_UPRIGHT_CONFIDENCE:
        return max(result, _run_engine(np.rot90(pixels, 2)), key=lambda candidate: candidate.confidence)
    return result


def _run_engine(pixels: NDArray[np.uint8]) -> _Result:
    output = _load_engine()(np.ascontiguousarray(pixels))
    if not getattr(output, "txts", None):
        return _Result(np.zeros((0, 4, 2)), [], [], len(pixels))
    return _Result(np.asarray(output.boxes, np.float64), list(output.txts), list(output.scores), len(pixels))


def _build_page(result: _Result) -> Page:
    """Convert the boxes to fragments, rotated by the skew of the scan so that a line has one baseline."""
    direction = (result.boxes[:, 1] - result.boxes[:, 0]).sum(axis=0)
    skew = np.arctan2(direction[1], direction[0])
    boxes = result.boxes @ np.array([[np.cos(skew), -np.sin(skew)], [np.sin(skew), np.cos(skew)]])
    fragments = []
    for box, text, score in zip(boxes, result.texts, result.scores, strict=True):
        if score >= _MIN_LINE_CONFIDENCE and text.strip():
            height = max(float(np.linalg.norm(box[3] - box[0])), 1.0)
            margin = min(_BOX_MARGIN_FRACTION * height, float(np.ptp(box[:, 0])) / 4)
            left, right = float(box[:, 0].min()) + margin, float(box[:, 0].max()) - margin
            line = _LINE_END_HYPHEN_PATTERN.sub(LINE_END_HYPHEN, text.strip())
            fragments.append(Fragment(line, left, right, float(box[:, 1].mean()), _FONT_SIZE_FRACTION * height))
    ordered = (fragment for line in group_lines(fragments) for fragment in line)
    fragments = [fragment._replace(order=order) for order, fragment in enumerate(ordered)]
    return Page(fragments, result.image_height, is_recognized=True)
