"""The search page, which is the start page if there is no model."""

from functools import partial
from urllib.parse import urlencode

from nicegui import ui

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.errors import RagToolsError
from rag_tools.web.pages.document_dialog import DocumentDialog
from rag_tools.web.pages.elements import add_container, add_heading, add_icon_button, add_passage_text, add_text
from rag_tools.web.pages.layout import Site
from rag_tools.web.safe_html import render_markdown

_MODEL_SETUP_TEXT = """\
**No model is set, so this page only searches.** For written answers, set `OPENAI_API_KEY` or `ANTHROPIC_API_KEY` and
restart `rag-tools web` with `--model openai:gpt-6-sol` or `--model anthropic:claude-sonnet-5-6`. For a local
OpenAI-compatible server, use `--model NAME --base-url URL`.
"""


class SearchPage:
    def __init__(self, site: Site, query: str) -> None:
        self._library = site.library
        self._dialog = DocumentDialog(site.library)
        self._latest_query = ""
        add_heading("Search")
        with add_container("composer").props("role=search"):
            self._query = ui.input(placeholder="Search the documents", value=query)
            self._query.props("borderless dense autofocus aria-label=Query")
            self._query.on("keydown.enter", self._run_search, args=[])
            add_icon_button("search", "Search", self._run_search)
        self._results = add_container("results").props("aria-live=polite")
        if site.chats is None:
            ui.html(render_markdown(_MODEL_SETUP_TEXT)).classes("notice markdown")
        ui.timer(0, self._run_search, once=True)

    async def _run_search(self) -> None:
        if not (query := replace_lone_surrogates(self._query.value or "").strip()):
            return
        self._latest_query = query
        ui.navigate.history.replace(f"?{urlencode({'q': query})}")
        with self._results.clear():
            ui.spinner("dots", size="1.75rem")
        try:
            passages, message = await self._library.search_passages(query), "No passage matches this search."
        except RagToolsError as error:
            passages, message = [], str(error)
        if query != self._latest_query or self._results.is_deleted:
            return
        with self._results.clear():
            if not passages:
                add_text(message, "muted")
            for passage in passages:
                with add_container("result", "article"):
                    with add_container("link", "button") as button:
                        add_text(passage.citation)
                    button.on("click", partial(self._dialog.show_passage, passage), args=[])
                    add_passage_text(passage)
