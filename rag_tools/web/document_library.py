"""The documents that visitors may search, list, read and upload."""

from collections.abc import Sequence

from rag_tools._internal.concurrency import run_in_thread
from rag_tools.errors import DocumentNotFoundError, UsageError
from rag_tools.knowledge import DirectoryWatcher, DocumentInfo, KnowledgeBase, RAGTool
from rag_tools.tools.passage import Passage

# The metadata key that distinguishes uploads from documents that a program added, which visitors must not change.
_UPLOAD_KEY = "web_upload"


class DocumentLibrary:
    """A knowledge base, limited to the namespace and the filter of `rag_tool`."""

    def __init__(self, rag_tool: RAGTool, watcher: DirectoryWatcher | None, *, allow_uploads: bool) -> None:
        if not isinstance(rag_tool, RAGTool) or rag_tool.scope.takes_context:
            raise UsageError("rag_tool must be a RAGTool whose namespace= and where= are values, not functions.")
        rag_tool.get_tools()  # Rejects a retriever whose access rules the listing would bypass.
        scope = rag_tool.scope.resolve(None)
        self._rag_tool, self._watcher, self._where = rag_tool, watcher, scope.where
        self._knowledge_base: KnowledgeBase = scope.select_namespace(rag_tool.retriever)
        self._upload_change_count = 0
        self.allows_uploads = allow_uploads and not self._where  # An upload has no metadata that a filter could match.

    @property
    def revision(self) -> object:
        """A value that compares unequal after the documents, the skipped files or the sync error have changed."""
        report = self._watcher and self._watcher.last_report
        # Two syncs that each update the same file have equal reports.
        return self._upload_change_count, id(report), report, self.sync_error

    @property
    def sync_error(self) -> str:
        return str(self._watcher.last_error or "") if self._watcher else ""

    @property
    def skipped_files(self) -> dict[str, str]:
        """The reason for each skipped file. With a filter there are none, because they may be outside it."""
        report = self._watcher.last_report if self._watcher else None
        return report.skipped if report and not self._where else {}

    async def search_passages(self, query: str) -> list[Passage]:
        result = await self._rag_tool.acall({"query": query})
        if result.exception is not None:
            raise result.exception
        return list(result.sources)

    async def list_documents(self) -> list[DocumentInfo]:
        return await run_in_thread(self._knowledge_base.list_documents, self._where)

    async def read_passages(self, source: str, folder: str | None) -> list[Passage]:
        """Return the passages of a document in order, or none if it is not in the library."""
        try:
            return await run_in_thread(self._knowledge_base.get_passages, source, folder or "", self._where)
        except DocumentNotFoundError:
            return []

    async def add_upload(self, name: str, data: bytes) -> DocumentInfo:
        """Index a file. It replaces an earlier upload with that name."""
        if (passages := await self.read_passages(name, None)) and not passages[0].metadata.get(_UPLOAD_KEY):
            raise UsageError(f'The index already has a document "{name}" that is not an upload. Rename the file.')
        document = await self._knowledge_base.aadd_file(data, name, {_UPLOAD_KEY: True})
        self._upload_change_count += 1
        return document

    async def delete_upload(self, document: DocumentInfo) -> None:
        await self._knowledge_base.adelete(document.source)
        self._upload_change_count += 1


def is_upload(document: DocumentInfo) -> bool:
    return document.folder is None and bool(document.metadata.get(_UPLOAD_KEY))


def locate_passage(cited: Passage, passages: Sequence[Passage]) -> range:
    """Return the indexes of the `passages` of a document that `cited` was taken from. Empty if its text has changed.

    A search result can be part of one stored passage, or several consecutive ones.
    """
    cited_text = " ".join(cited.text.strip("… ").split())
    texts = (" ".join(passage.text.split()) for passage in passages)
    matches = {index for index, text in enumerate(texts) if text in cited_text or cited_text in text}
    if not matches:
        return range(0)

    def compute_distance(index: int) -> tuple[bool, bool, int, int]:
        passage = passages[index]
        line_distance = abs((passage.start_line or 0) - (cited.start_line or 0))
        return passage.chunk_id != cited.chunk_id, passage.page != cited.page, line_distance, index

    start = end = min(matches, key=compute_distance)
    while start - 1 in matches:
        start -= 1
    while end + 1 in matches:
        end += 1
    return range(start, end + 1)
