"""The dialog that shows a passage within its document."""

from dataclasses import replace
from functools import partial

from nicegui import ui

from rag_tools.errors import RagToolsError
from rag_tools.knowledge import DocumentInfo
from rag_tools.tools.passage import Passage
from rag_tools.web.document_library import DocumentLibrary, locate_passage
from rag_tools.web.pages.elements import (
    add_button,
    add_container,
    add_heading,
    add_icon_button,
    add_passage_text,
    add_text,
)

# The number of passages that are shown on each side at first, and added by each click.
_CONTEXT_PASSAGE_COUNT = 10
_SCROLL_HANDLER = "() => document.querySelector('.passage.highlighted')?.scrollIntoView({behavior: 'instant'})"


class DocumentDialog:
    def __init__(self, library: DocumentLibrary) -> None:
        self._library = library
        with ui.dialog().props("aria-label=Document transition-duration=100") as self._dialog:
            self._card = ui.card().classes("document-dialog")
        self._dialog.on("show", js_handler=_SCROLL_HANDLER)

    async def show_passage(self, cited: Passage) -> None:
        await self._show_source(cited.source, cited.folder, cited)

    async def show_document(self, document: DocumentInfo) -> None:
        await self._show_source(document.source, document.folder, None)

    async def _show_source(self, source: str, folder: str | None, cited: Passage | None) -> None:
        try:
            passages = await self._library.read_passages(source, folder)
        except RagToolsError as error:
            ui.notify(str(error), type="negative")
            return
        if self._card.is_deleted:
            return
        highlighted = locate_passage(cited, passages) if cited else range(0)
        with self._card.clear():
            with add_container("dialog-header"):
                add_heading(cited.citation if cited else source, 2)
                add_icon_button("close", "Close", self._dialog.close)
            with add_container("dialog-body").props("tabindex=0 autofocus role=document"):
                if cited and not highlighted:
                    add_text("This text is not in the index now. It is shown as it was retrieved.", "notice")
                    _add_passage(cited).classes("highlighted")
                elif not passages:
                    add_text("This document is no longer in the index.", "notice")
                else:
                    _add_context(passages[: highlighted.start], is_before=True)
                    for index in highlighted:
                        _add_passage(passages[index]).classes("highlighted")
                    _add_context(passages[highlighted.stop :], is_before=False)
        self._dialog.open()


def _add_context(passages: list[Passage], *, is_before: bool) -> None:
    """Add the passages nearest to the highlighted ones, and a button that adds the next ones."""
    count = _CONTEXT_PASSAGE_COUNT
    visible, remaining = (passages[-count:], passages[:-count]) if is_before else (passages[:count], passages[count:])

    def expand_context(container: ui.element) -> None:
        with container.clear():
            _add_context(remaining, is_before=is_before)

    def add_expander(label: str) -> None:
        with ui.element() as container:
            add_button(label, partial(expand_context, container))

    if remaining and is_before:
        add_expander("Show earlier text")
    for passage in visible:
        _add_passage(passage)
    if remaining and not is_before:
        add_expander("Show later text")


def _add_passage(passage: Passage) -> ui.element:
    with add_container("passage") as container:
        add_text(replace(passage, source="", folder_label="", title="", also_in="").citation, "caption")
        add_passage_text(passage)
    return container
