"""Fits passages and their citations into a budget, and labels directories for citations."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from rag_tools.documents.chunking import find_last_break
from rag_tools.tools.citations.formatting import PASSAGE_SEPARATOR, escape_headers, format_header, omit_repeated_titles
from rag_tools.tools.passage import Passage

_MIN_EXCERPT_CHARACTERS = 200
_TRUNCATION_MARK = " …"


def fit_passages(passages: Sequence[Passage], budget: int) -> list[Passage]:
    """Return the leading passages that `format_passages` formats in at most `budget` characters.

    The first passage that does not fit is truncated, if a useful excerpt remains.
    """
    fitted: list[Passage] = []
    for passage, shown in zip(passages, omit_repeated_titles(passages), strict=True):
        text_size = len(escape_headers(passage.text))
        remaining_characters = budget - len(format_header(len(fitted) + 1, shown) + "\n")
        if text_size <= remaining_characters:
            fitted.append(passage)
            budget = remaining_characters - text_size - len(PASSAGE_SEPARATOR)
            continue
        if not fitted and remaining_characters < budget // 2:
            passage = _shorten_citation(passage, budget // 2)
            remaining_characters = budget - len(format_header(1, passage) + "\n")
        if text_size <= remaining_characters:
            fitted.append(passage)
        elif remaining_characters >= (_MIN_EXCERPT_CHARACTERS if fitted else 2 * len(_TRUNCATION_MARK)):
            fitted.append(_truncate_passage(passage, remaining_characters))
        break
    return fitted


def build_folder_labels(folders: Iterable[str]) -> dict[str, str]:
    """Map each `Passage.folder` to a unique label: its last path component, with its parent or a number if needed."""
    components_by_folder = {}
    for folder in sorted(folders):
        path = PureWindowsPath(folder)
        components_by_folder[folder] = [part for part in path.parts if part not in (path.anchor, "..")] or ["folder"]
    name_counts = Counter(components[-1] for components in components_by_folder.values())
    labels: dict[str, str] = {}
    for folder, components in components_by_folder.items():
        label = "/".join(components[-2:]) if name_counts[components[-1]] > 1 else components[-1]
        labels[folder] = f"{label} ({len(labels) + 1})" if label in labels.values() else label
    return labels


def _truncate_passage(passage: Passage, max_characters: int) -> Passage:
    text = _truncate_text(passage.text, max_characters)
    # Where a reader has reflowed the text, its lines are not those of the file, and the range stays as it is.
    if passage.start_line is not None and passage.end_line == passage.start_line + passage.text.count("\n"):
        return replace(passage, text=text, end_line=passage.start_line + text.count("\n"))
    return replace(passage, text=text)


def _truncate_text(text: str, max_characters: int) -> str:
    """Cut `text` at a break, so that it has at most `max_characters` with its escapes and the truncation mark."""
    excerpt = text[:max_characters]
    escape_count = len(escape_headers(excerpt)) - len(excerpt)
    return (
        text[: find_last_break(text, 0, max_characters - escape_count - len(_TRUNCATION_MARK))].rstrip()
        + _TRUNCATION_MARK
    )


def _shorten_citation(passage: Passage, max_characters: int) -> Passage:
    """Drop parts of the citation, the source last, so that it cannot displace the text of the only passage."""
    passage = replace(passage, heading="", title="", also_in="")
    if len(passage.citation) <= max_characters:
        return passage
    # Cut the citation, not `source`: the tail of an absolute path would no longer be recognized and hidden.
    source = Passage("", passage.source, folder_label=passage.folder_label).citation
    return replace(passage, source=source[-(max_characters // 2) :], folder_label="")
