"""Splits sections into chunks that fit the embedder's token limit."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from rag_tools.documents.blocks import Block, Paragraph, find_blocks
from rag_tools.documents.definitions import Segment, split_at_definitions
from rag_tools.documents.document import Chunk, Section
from rag_tools.embeddings.embedder import Embedder, condense_text, get_token_counter

CHUNKER_VERSION = 3
"""Increment when chunk boundaries change. The next sync then splits indexed files again."""

DEFAULT_CHUNK_SIZE = 800
# Past this offset, embedding the title only makes a document's chunks more similar. BM25 indexes it with all of them.
_MAX_TITLED_CHUNK_OFFSET = 2400
_MAX_CONTEXT_CHARACTERS = 200
# For the model's special tokens, and for a short prefix that the embedder does not report.
_RESERVED_TOKENS = 10
_MAX_TOKENS_PER_CHARACTER = 4  # One for each byte of UTF-8.
_BREAK_LOOKAHEAD_CHARACTERS = 100
_MAX_INDENTATION_CHARACTERS = 80
# A paragraph of prose is cut rather than leave a shorter chunk, such as a heading, before it.
_MIN_CHUNK_CHARACTERS = 100

# The boundaries at which a chunk may end, best first: paragraph, table row, sentence, line, clause and word.
_BREAK_PATTERNS = [
    re.compile(r"\n[ \t\r]*\n"),
    re.compile(r"\n(?=[^\n|]{0,90}\|)"),
    # A period does not end a sentence after an initial ("E. Coli") or before a lowercase letter ("e.g. this").
    re.compile(r"""[.!?।؟](?<!\b[A-Za-z]\.)["'”’)\]]*\s+(?=[^\sa-z])|[。！？][”’」』）]*"""),
    re.compile(r"\n"),
    re.compile(r"[,;:]\s|[、，；：]"),
    re.compile(r"\s"),
]
_CODE_BREAK_PATTERNS = [re.compile(r"\n[ \t\r]*\n"), re.compile(r"\n"), *_BREAK_PATTERNS]
_NON_WHITESPACE_PATTERN = re.compile(r"\S")


class Chunker:
    """Makes chunks that never overlap and never cross a section or a definition.

    Paragraphs, code, lists and tables stay whole, with their lead-in, if they fit. Longer ones are cut at the best
    boundary near `chunk_size` characters. A chunk may be a quarter longer, but never exceeds the embedder's limit.
    """

    def __init__(self, embedder: Embedder, *, chunk_size: int = DEFAULT_CHUNK_SIZE) -> None:
        self._chunk_size = chunk_size
        self._embedder = embedder
        self._count_tokens = get_token_counter(embedder)

    def split_sections(self, sections: Iterable[Section], title: str = "") -> list[Chunk]:
        """Return the chunks of a document. `Chunk.start` is an offset into the sections joined by blank lines."""
        chunks: list[Chunk] = []
        offset = 0
        for section in sections:
            previous_end = line_index = 0
            for start, end, heading, continues_block in self._split_section(section, title):
                text, separator = section.text[start:end], section.text[previous_end:start]
                first_line_index = line_index + separator.count("\n")
                line_index = first_line_index + text.count("\n")
                has_lines = line_index < len(section.line_numbers)
                chunks.append(
                    Chunk(
                        text,
                        offset + start,
                        section.page,
                        heading,
                        section.page_label,
                        start_line=section.line_numbers[first_line_index] if has_lines else None,
                        end_line=section.line_numbers[line_index] if has_lines else None,
                        separator=separator if previous_end or not chunks else f"\n\n{separator}",
                        continues_block=continues_block,
                    )
                )
                previous_end = end
            offset += len(section.text) + 2
        return chunks

    def build_embedding_input(self, title: str, chunk: Chunk) -> str:
        """Return the chunk's condensed text, after its title and heading unless it already starts with them."""
        context = self._build_context(title if chunk.start < _MAX_TITLED_CHUNK_OFFSET else "", chunk.heading)
        has_context = chunk.text.lstrip("# ").startswith(context.rstrip())
        return condense_text(self._embedder, chunk.text if has_context else context + chunk.text)

    @cached_property
    def _max_input_tokens(self) -> int:
        max_tokens, prefix = self._embedder.max_tokens, getattr(self._embedder, "document_prefix", "")
        prefix_tokens = self._count_tokens(prefix) if prefix else 0
        return max(max_tokens - min(_RESERVED_TOKENS, max_tokens // 2) - prefix_tokens, 1)

    def _build_context(self, title: str, heading: str) -> str:
        """Return the line "title > heading", truncated to a quarter of the token limit."""
        context = heading if heading.startswith(title) else f"{title} > {heading}" if heading else title
        context = context[:_MAX_CONTEXT_CHARACTERS]
        while context and self._count_tokens(context + "\n") > self._max_input_tokens // 4:
            context = context[: len(context) * 3 // 4]
        return context and context + "\n"

    def _split_section(self, section: Section, title: str) -> Iterator[tuple[int, int, str, bool]]:
        """Yield the start and end offsets, the heading and `continues_block` of each chunk."""
        is_source_code = bool(section.language)
        whole_section = [Segment(0, len(section.text), "")]
        for segment in split_at_definitions(section.text, section.language) if is_source_code else whole_section:
            text = section.text[segment.start : segment.end].rstrip()
            heading = " > ".join(filter(None, [section.heading, segment.name]))
            # A definition is one block. The statements between definitions are read like paragraphs.
            is_definition = bool(segment.name)
            blocks = [Block([Paragraph(0, len(text), True, True)])] if is_definition else find_blocks(text, heading)
            block_starts = {block.end - len(text[block.start : block.end].lstrip()) for block in blocks}
            # A chunk is embedded with or without the title, depending on its offset.
            contexts = (self._build_context(candidate, heading) for candidate in {title, ""})
            max_tokens = self._max_input_tokens - max(map(self._count_tokens, contexts))
            for start, first_character, end in self._find_spans(text, blocks, max_tokens, is_source_code):
                yield segment.start + start, segment.start + end, heading, first_character not in block_starts

    def _find_spans(
        self, text: str, blocks: Sequence[Block], max_tokens: int, is_source_code: bool
    ) -> Iterator[tuple[int, int, int]]:
        """Yield the offsets of each chunk's start, its first character after the indentation, and its end."""
        paragraphs = [paragraph for block in blocks for paragraph in block.paragraphs]
        end = 0
        while match := _NON_WHITESPACE_PATTERN.search(text, end):
            line_start = text.rfind("\n", max(end - 1, 0), match.start()) + 1
            is_line_start = line_start > 0 or end == 0
            is_indented = is_line_start and match.start() - line_start <= _MAX_INDENTATION_CHARACTERS
            start = line_start if is_indented else match.start()
            max_length = self._measure_chunk(text, start, len(text), max_tokens)
            length = max_length
            if start + length < len(text):
                # At most two thirds of the remainder, so that the last chunk is not tiny.
                target_end = start + min(length, self._chunk_size, (len(text) - start) * 2 // 3 or 1)
                paragraph = paragraphs[_find_containing_index(paragraphs, target_end)]
                patterns = _CODE_BREAK_PATTERNS if is_source_code or paragraph.is_code else _BREAK_PATTERNS
                end = start + find_last_break(text, start, target_end - start, patterns)
                for units in (blocks, paragraphs):
                    unit = units[_find_containing_index(units, end)]
                    if (moved_end := self._find_uncut_end(text, unit, start, end, max_length, max_tokens)) is not None:
                        end = moved_end
                        break
                # Part of a word can have more tokens than the whole word.
                length = self._fit_length(text, start, end - start, max_tokens)
            if start + length <= match.start():  # The limit leaves no room for the indentation.
                start, length = match.start(), 1
            end = start + len(text[start : start + length].rstrip())
            yield start, match.start(), end

    def _find_uncut_end(
        self, text: str, unit: Block | Paragraph, start: int, end: int, max_length: int, max_tokens: int
    ) -> int | None:
        """Return an end for the chunk at `start` that does not cut `unit`, or None if `end` may or must cut it."""
        if end <= unit.start or end >= unit.end:
            return end
        if unit.end - start <= max_length:
            return unit.end
        if not unit.is_structured and unit.start - start < _MIN_CHUNK_CHARACTERS:
            return None
        fits_next_chunk = (
            unit.start > start and unit.start + self._measure_chunk(text, unit.start, unit.end, max_tokens) == unit.end
        )
        return unit.start if fits_next_chunk else None

    def _measure_chunk(self, text: str, start: int, end: int, max_tokens: int) -> int:
        """Return the length of the longest start of `text[start:end]` that a chunk can hold."""
        return self._fit_length(text, start, min(end - start, self._chunk_size * 5 // 4), max_tokens)

    def _fit_length(self, text: str, start: int, length: int, max_tokens: int) -> int:
        """Reduce `length` until the text from `start` has at most `max_tokens` tokens."""
        if length * _MAX_TOKENS_PER_CHARACTER <= max_tokens:
            return length
        while length > 1 and (token_count := self._count_tokens(text[start : start + length])) > max_tokens:
            length = max(length * max_tokens // token_count - 1, 1)
        return length


def _find_containing_index(units: Sequence[Block | Paragraph], offset: int) -> int:
    return max(bisect_right(units, offset, key=lambda unit: unit.start) - 1, 0)


def find_last_break(
    text: str, start: int, max_length: int, patterns: Sequence[re.Pattern[str]] = _BREAK_PATTERNS
) -> int:
    """Return the length from `start` to the best boundary in the second half of `max_length`, or `max_length`."""
    for pattern in patterns:
        matches = pattern.finditer(text, start + max_length // 2, start + max_length + _BREAK_LOOKAHEAD_CHARACTERS)
        if lengths := [match.end() - start for match in matches if match.end() <= start + max_length]:
            return lengths[-1]
    return max_length
