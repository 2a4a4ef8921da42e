"""The tools with which a model lists documents and reads one in order. `RAGTool.get_tools` creates them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from rag_tools._internal.concurrency import run_in_thread
from rag_tools.documents.chunking import find_last_break
from rag_tools.documents.citations import build_folder_labels
from rag_tools.documents.document import Chunk, join_chunks
from rag_tools.errors import DocumentNotFoundError, ToolError, UsageError
from rag_tools.knowledge.document_listing import DocumentInfo
from rag_tools.knowledge.filter_fields import FilterFields
from rag_tools.knowledge.knowledge_base import KnowledgeBase, get_retriever
from rag_tools.knowledge.retrieval.scope import ResolvedScope, Scope
from rag_tools.knowledge.stores.chunk_ids import parse_chunk_id
from rag_tools.knowledge.stores.filters import merge_filters
from rag_tools.tools import Tool, ToolContext, ToolResult
from rag_tools.tools.citations.formatting import format_passages
from rag_tools.tools.passage import Passage

type _Where = Mapping[str, Any] | None

# For the line that tells the model how to continue.
_FOOTER_CHARACTERS = 80
_MIN_LINE_CHARACTERS = 4
_MIN_EXCERPT_CHARACTERS = 10
_MAX_LISTED_SECTIONS_CHARACTERS = 2000


class _BrowsingTool[Arguments](Tool):
    """Resolves the scope of a call, and passes it to `_build_result`."""

    summary: ClassVar[str]

    def __init__(
        self, search_tool: Tool, name: str, knowledge: KnowledgeBase, scope: Scope, fields: FilterFields, budget: int
    ) -> None:
        self._knowledge, self._scope, self._filter_fields = knowledge, scope, fields
        self._budget = max(budget - _FOOTER_CHARACTERS, budget // 2)
        self.name, self.description = name, self.summary.format(search_name=search_tool.name)
        self.timeout, self.icon = search_tool.timeout, search_tool.icon
        self.tags, self.metadata = search_tool.tags, search_tool.metadata
        self.max_result_characters = search_tool.max_result_characters
        # A predicate of the search tool's arguments cannot judge this tool's, so every call needs approval.
        self.requires_approval = bool(search_tool.requires_approval)

    @property
    def takes_context(self) -> bool:
        return self._scope.takes_context

    def run(self, arguments: Arguments, ctx: ToolContext) -> ToolResult:
        return self._run_in_scope(arguments, self._scope.resolve(ctx))

    async def arun(self, arguments: Arguments, ctx: ToolContext) -> ToolResult:
        return await run_in_thread(self._run_in_scope, arguments, await self._scope.aresolve(ctx))

    def _run_in_scope(self, arguments: Arguments, scope: ResolvedScope) -> ToolResult:
        scope.check_filter()
        return self._build_result(arguments, scope.select_namespace(self._knowledge), scope.where)

    def _build_result(self, arguments: Arguments, knowledge: KnowledgeBase, where: _Where) -> ToolResult:
        raise NotImplementedError


class ListArguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name_contains: str | None = Field(None, description="Only documents whose source or title contains this text.")
    offset: int = Field(0, ge=0, description="The number of documents to skip, to continue a list.")


class ListDocumentsTool(_BrowsingTool[ListArguments]):
    """Lists the documents in the scope. The `value` of its result is a list of `DocumentInfo`."""

    summary = "List the documents and files that {search_name} searches, with their sources and titles."
    examples = ("Which documents do you have?", "What files have I uploaded?")

    @property
    def parameters_type(self) -> type[ListArguments]:
        return self._filter_fields.extend_parameters(ListArguments)

    def _build_result(self, arguments: ListArguments, knowledge: KnowledgeBase, where: _Where) -> ToolResult:
        where = merge_filters(
            where, self._filter_fields.build_filter(arguments, partial(knowledge.list_documents, limit=1))
        )
        offset, labels = arguments.offset, _build_directory_labels(knowledge)
        if text := (arguments.name_contains or "").casefold():
            matches = [
                document
                for document in knowledge.list_documents(where)
                if text in f"{_format_source(document, labels)}\n{document.title}".casefold()
            ]
            total_count, documents = len(matches), matches[offset:]
        else:
            total_count = knowledge.count_documents(where)
            documents = knowledge.list_documents(where, self._budget // _MIN_LINE_CHARACTERS, min(offset, total_count))
        if not documents:
            return ToolResult(
                f"There are only {total_count} documents." if total_count else "No documents were found.", []
            )
        lines = _fit_lines((self._format_document(document, labels) for document in documents), self._budget)
        end = offset + len(lines)
        footer = f"Documents {offset + 1}-{end} of {total_count}."
        footer += f" To continue, call again with offset={end}." if end < total_count else ""
        return ToolResult("\n".join([*lines, "", footer]), documents[: len(lines)])

    def _format_document(self, document: DocumentInfo, labels: Mapping[str, str]) -> str:
        title = Passage("", document.title).citation  # One line, and no absolute path.
        values = self._filter_fields.format_values(document.metadata)
        return "- " + " | ".join(filter(None, [_format_source(document, labels), title, values]))


class ReadArguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: str = Field(description="The document's source, as a search result or the list of documents shows it.")
    section: str | None = Field(None, description="Read only the section with this heading, and its subsections.")
    page: int | str | None = Field(None, description="Read only this page, as it is cited.")
    position: int = Field(0, ge=0, description="The number of characters to skip, as a previous result states.")


class ReadDocumentTool(_BrowsingTool[ReadArguments]):
    """Reads one document in the scope. The `value` of its result is the list of passages that were shown."""

    summary = (
        "Read one of the documents that {search_name} searches, in order: from its start, or one section or page. "
        "Returns passages, numbered so that you can cite them like [1]."
    )
    examples = ("Show me the rest of that section.", "Summarize this document.", "What does page 3 say?")
    parameters_type = ReadArguments

    def _build_result(self, arguments: ReadArguments, knowledge: KnowledgeBase, where: _Where) -> ToolResult:
        document, chunks = _load_document(knowledge, arguments.source, where)
        if arguments.page not in (None, ""):
            chunks = _select_page(chunks, str(arguments.page))
        if arguments.section:
            chunks = _select_section(chunks, arguments.section)
        total_length = sum(len(chunk.text) for chunk in chunks)
        if arguments.position >= total_length:
            raise ToolError(f"position must be less than {total_length}, where the text ends.")
        values = self._filter_fields.format_values(document.metadata)[: self._budget // 4]
        chunks = _skip_characters(chunks, arguments.position)
        passages, length = _read_chunks(knowledge, chunks, self._budget - len(values))
        end = arguments.position + length
        is_part = arguments.section or arguments.page not in (None, "")
        footer = f"End of the {'requested part' if is_part else 'document'}."
        if end < total_length:
            footer = f"{100 * end // total_length}% read. To continue, add position={end}."
        content = "\n\n".join(filter(None, [format_passages(passages), values, footer]))
        return ToolResult(content, passages, sources=tuple(passages))


def _build_directory_labels(knowledge: KnowledgeBase) -> dict[str, str]:
    return build_folder_labels(knowledge.folders())


def _format_source(document: DocumentInfo, labels: Mapping[str, str], *, always_label: bool = False) -> str:
    """Return the source as a citation shows it: with no absolute path, and with its directory if there are several."""
    label = labels.get(document.folder or "", "") if always_label or len(labels) > 1 else ""
    return Passage("", document.source, folder_label=label).citation


def _fit_lines(lines: Iterable[str], budget: int) -> list[str]:
    """Return the leading lines that fit in `budget` characters. The first is truncated if it does not fit."""
    taken: list[str] = []
    for line in lines:
        if taken and len(line) >= budget:
            break
        taken.append(line[:budget])
        budget -= len(line) + 1
    return taken


def _find_documents(
    knowledge: KnowledgeBase, source: str, where: _Where, labels: Mapping[str, str]
) -> list[DocumentInfo]:
    """Return the documents in the scope whose source is `source` or, if there are none, is cited as `source`."""
    name = source.strip()

    def list_by_source(stored_source: str) -> list[DocumentInfo]:
        # The error for a partial path depends on the sources outside the scope, so the model must not read it.
        with suppress(UsageError):
            return knowledge.list_documents(merge_filters(where, {"source": stored_source}))
        return []

    def select_cited(documents: Iterable[DocumentInfo]) -> list[DocumentInfo]:
        return [
            document
            for document in documents
            if name in (_format_source(document, {}), _format_source(document, labels, always_label=True))
        ]

    unlabelled_names = {name.removeprefix(f"{label}: ") for label in labels.values()} - {source}
    return (
        list_by_source(source)
        or select_cited(document for candidate in sorted(unlabelled_names) for document in list_by_source(candidate))
        # A citation also drops an absolute directory and folds whitespace, which no filter can reverse.
        or select_cited(knowledge.list_documents(where))
    )


def _load_document(knowledge: KnowledgeBase, source: str, where: _Where) -> tuple[DocumentInfo, list[Passage]]:
    """Return the document that the model means by `source`, and one passage for each of its chunks in the scope."""
    labels = _build_directory_labels(knowledge)
    matches = _find_documents(knowledge, source, where, labels)
    # An added document has no label, so its source is the only way to name it.
    matches = [document for document in matches if document.folder is None] or matches
    if len({(document.folder, document.source) for document in matches}) > 1:
        names = ", ".join(f'"{_format_source(document, labels, always_label=True)}"' for document in matches[:10])
        raise ToolError(f"Several documents have that source: {names}. Pass one of these.")
    try:
        if matches:
            return matches[0], knowledge.get_passages(matches[0].source, folder=matches[0].folder or "", where=where)
    except DocumentNotFoundError:  # Another request has just deleted it.
        pass
    raise ToolError(f"There is no document with the source {source!r:.200}. List the documents to see their sources.")


def _select_page(chunks: Sequence[Passage], page: str) -> list[Passage]:
    """A printed page number takes precedence, because citations show it."""
    selected = [chunk for chunk in chunks if chunk.page_label == page] or [
        chunk for chunk in chunks if str(chunk.page) == page
    ]
    if selected:
        return selected
    pages = [chunk.page_label or chunk.page for chunk in chunks if chunk.page is not None]
    if not pages:
        raise ToolError("This document has no pages. Omit page.")
    raise ToolError(f"This document has no text on page {page:.20}. Its pages are {pages[0]} to {pages[-1]}.")


def _select_section(chunks: Sequence[Passage], section: str) -> list[Passage]:
    """Select by whole headings or parts of a qualified name or, if none matches, by any text in a heading."""

    def normalize(heading: str) -> str:
        return " ".join(heading.casefold().split())

    name = normalize(section)
    for separator in (" > ", ".", ""):
        pattern = f"{separator}{name}{separator}"
        if selected := [chunk for chunk in chunks if pattern in f"{separator}{normalize(chunk.heading)}{separator}"]:
            return selected
    headings = dict.fromkeys(f"- {' '.join(chunk.heading.split())}" for chunk in chunks if chunk.heading)
    if not headings:
        raise ToolError("This document has no sections. Omit section.")
    listed_headings = "\n".join(_fit_lines(headings, _MAX_LISTED_SECTIONS_CHARACTERS))
    raise ToolError(f"This document has no section {section!r:.200}. Its sections include:\n{listed_headings}")


def _skip_characters(chunks: Sequence[Passage], character_count: int) -> list[Passage]:
    index = 0
    while character_count >= len(chunks[index].text):
        character_count -= len(chunks[index].text)
        index += 1
    first = _slice_passage(chunks[index], character_count, None) if character_count else chunks[index]
    return [first, *chunks[index + 1 :]]


def _slice_passage(passage: Passage, start: int, end: int | None) -> Passage:
    """The result keeps the line range of the whole chunk, and is not merged with its neighbours."""
    return replace(passage, text=passage.text[start:end], chunk_id="")


def _read_chunks(knowledge: KnowledgeBase, chunks: Sequence[Passage], budget: int) -> tuple[list[Passage], int]:
    """Return the leading `chunks` that fit in `budget`, merged by section, and their number of characters."""
    count, length = 0, 0
    while count < len(chunks) and length <= budget:
        length += len(chunks[count].text)
        count += 1
    ids, retriever = [parse_chunk_id(chunk.chunk_id) for chunk in chunks[:count]], get_retriever(knowledge)
    stored_chunks = retriever.fetch_chunks(ids)
    for chunk_count in range(count, 0, -1):
        passages = _merge_chunks(chunks[:chunk_count], stored_chunks)
        if len(format_passages(passages)) <= budget:
            return passages, sum(len(chunk.text) for chunk in chunks[:chunk_count])
    first = chunks[0]
    max_length = max(budget - (len(format_passages([first])) - len(first.text)), _MIN_EXCERPT_CHARACTERS)
    excerpt = _slice_passage(first, 0, find_last_break(first.text, 0, max_length))
    return [excerpt], len(excerpt.text)


def _merge_chunks(chunks: Sequence[Passage], stored_chunks: Mapping[tuple[str, int], Chunk]) -> list[Passage]:
    def get_run_key(item: tuple[int, Passage]) -> tuple[object, ...]:
        position, chunk = item
        version, index = chunk_id = parse_chunk_id(chunk.chunk_id)
        return (version, index - position, chunk.page, chunk.heading) if chunk_id in stored_chunks else (position,)

    passages = []
    for _, items in groupby(enumerate(chunks), get_run_key):
        first, *others = run = [chunk for _, chunk in items]
        if others:
            text = join_chunks(stored_chunks[parse_chunk_id(chunk.chunk_id)] for chunk in run)
            first = replace(first, text=text, end_line=others[-1].end_line)
        passages.append(first)
    return passages
