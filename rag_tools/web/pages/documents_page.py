"""The documents page: uploads, the indexed documents and the skipped files."""

from functools import partial

from nicegui import ui
from nicegui.events import UploadEventArguments

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.errors import RagToolsError, ReadError
from rag_tools.knowledge import DocumentInfo
from rag_tools.web.access import MAX_UPLOAD_BYTES
from rag_tools.web.document_library import DocumentLibrary, is_upload
from rag_tools.web.pages.document_dialog import DocumentDialog
from rag_tools.web.pages.elements import (
    add_button,
    add_container,
    add_heading,
    add_icon_button,
    add_text,
    confirm_deletion,
)

_REFRESH_INTERVAL_SECONDS = 0.5
_ROWS_PER_PAGE = 100
_UPLOAD_LIMIT_TEXT = f"{MAX_UPLOAD_BYTES // 1024**2} MB"
_UPLOADER_HEADER = f"""
<q-btn no-caps unelevated color="primary" icon="upload" label="Upload files" class="text-button"
       @click="props.pickFiles()" />
<span hidden><q-uploader-add-trigger /></span>
<span class="muted">or drop them here, up to {_UPLOAD_LIMIT_TEXT} each. Every visitor can read them.</span>
"""


class DocumentsPage:
    def __init__(self, library: DocumentLibrary) -> None:
        self._library = library
        self._dialog = DocumentDialog(library)
        self._documents: list[DocumentInfo] = []
        self._skipped_files: dict[str, str] | None = None
        self._revision: object = None
        self._max_row_count = _ROWS_PER_PAGE
        add_heading("Documents")
        self._error = add_text(classes="notice error").props("role=alert")
        if library.allows_uploads:
            self._add_uploader()
        self._filter = ui.input(placeholder="Filter by name", on_change=self._render_lists)
        self._filter.props('outlined dense debounce=200 aria-label="Filter by name"')
        self._lists = add_container("document-lists")
        ui.timer(_REFRESH_INTERVAL_SECONDS, self._refresh_documents)

    def _add_uploader(self) -> None:
        uploader = ui.upload(
            multiple=True, auto_upload=True, max_file_size=MAX_UPLOAD_BYTES, on_upload=self._index_upload
        )
        uploader.props("flat no-thumbnails").add_slot("header", _UPLOADER_HEADER)
        uploader.on("uploaded", lambda: uploader.run_method("removeUploadedFiles"), args=[])
        message = f"A file was not uploaded: it is over {_UPLOAD_LIMIT_TEXT}, or is already in the queue."
        uploader.on_rejected(lambda: ui.notify(message, type="negative"))
        self._upload_statuses = add_container("upload-statuses").props("role=status")

    async def _index_upload(self, event: UploadEventArguments) -> None:
        name = replace_lone_surrogates(event.file.name)
        is_replacement = any(is_upload(document) and document.source == name for document in self._documents)
        with self._upload_statuses, add_container("notice") as status:
            add_text(f"Indexing {name}…")
            ui.linear_progress(show_value=False).props("indeterminate")
        try:
            document = await self._library.add_upload(name, await event.file.read())
            message, classes = f"{'Replaced' if is_replacement else 'Added'} {name}. {document.warning}", ""
        except ReadError as error:  # Its message names the file.
            message, classes = str(error), "error"
        except RagToolsError as error:
            message, classes = f"{name} was not added. {error}", "error"
        if not status.is_deleted:
            with status.classes(classes).clear():
                add_text(message)

    async def _delete_upload(self, document: DocumentInfo) -> None:
        if await confirm_deletion(f"Delete “{document.source}” for all visitors?"):
            try:
                await self._library.delete_upload(document)
            except RagToolsError as error:
                self._error.text = str(error)

    async def _refresh_documents(self) -> None:
        if (revision := self._library.revision) == self._revision:
            return
        try:
            documents = await self._library.list_documents()
        except RagToolsError as error:
            self._error.text = str(error)
            return
        if self._lists.is_deleted:
            return
        self._revision, sync_error = revision, replace_lone_surrogates(self._library.sync_error)
        self._error.text = sync_error and f"The last sync failed, and will be retried. {sync_error}"
        if (documents, self._library.skipped_files) != (self._documents, self._skipped_files):
            self._documents, self._skipped_files = documents, self._library.skipped_files
            self._render_lists()

    def _render_lists(self) -> None:
        text, row_count = (self._filter.value or "").casefold(), self._max_row_count
        documents = [document for document in self._documents if text in document.source.casefold()]
        skipped_files = [item for item in (self._skipped_files or {}).items() if text in item[0].casefold()]
        with self._lists.clear():
            add_heading(f"Indexed ({len(documents)})", 2)
            with add_container("rows indexed"):
                for document in documents[:row_count]:
                    self._add_document_row(document)
            if skipped_files:
                add_heading(f"Skipped or not read in full ({len(skipped_files)})", 2)
            with add_container("rows skipped"):
                for path, reason in skipped_files[:row_count]:
                    with add_container("document-row"), add_container("description"):
                        add_text(path)
                        add_text(reason, "muted")
            if max(len(documents), len(skipped_files)) > row_count:
                add_button("Show more", self._show_more_rows)

    def _show_more_rows(self) -> None:
        self._max_row_count += _ROWS_PER_PAGE
        self._render_lists()

    def _add_document_row(self, document: DocumentInfo) -> None:
        with add_container("document-row"):
            with add_container("description"):
                with add_container("link", "button") as button:
                    add_text(document.source)
                button.on("click", partial(self._dialog.show_document, document), args=[])
                passage_count = f"{document.chunk_count} passage{'' if document.chunk_count == 1 else 's'}"
                details = (document.title, passage_count, "uploaded" if is_upload(document) else "", document.warning)
                add_text(" · ".join(filter(None, details)), "muted")
            if self._library.allows_uploads and is_upload(document):
                add_icon_button("delete_outline", f"Delete {document.source}", partial(self._delete_upload, document))
