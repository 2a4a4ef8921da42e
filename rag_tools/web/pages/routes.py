"""Registers the pages with NiceGUI."""

from pathlib import Path

from fastapi import FastAPI, Request
from nicegui import ui

from rag_tools.web.access import get_visitor_id
from rag_tools.web.pages.chat_page import ChatPage
from rag_tools.web.pages.documents_page import DocumentsPage
from rag_tools.web.pages.layout import Layout, Site
from rag_tools.web.pages.search_page import SearchPage

_ASSETS_DIRECTORY = Path(__file__).parents[1] / "assets"
_RECONNECT_TIMEOUT_SECONDS = 30


def mount_pages(app: FastAPI, site: Site) -> None:
    # The functions are async so that they run on the event loop, which owns the chats.
    @ui.page("/search")
    async def show_search_page(request: Request, q: str = "") -> None:
        Layout(site, get_visitor_id(request), "/search" if site.chats else "/")
        SearchPage(site, q)

    @ui.page("/documents")
    async def show_documents_page(request: Request) -> None:
        Layout(site, get_visitor_id(request), "/documents")
        DocumentsPage(site.library)

    @ui.page("/")
    async def show_start_page(request: Request, chat: str = "", q: str = "") -> None:
        visitor_id = get_visitor_id(request)
        if site.chats is None:
            Layout(site, visitor_id, "/")
            SearchPage(site, q)
            return
        current_chat = site.chats.open_chat(visitor_id, chat)
        ChatPage(site.chats, current_chat, site.library, Layout(site, visitor_id, f"/?chat={current_chat.id}"))

    style, script = ((_ASSETS_DIRECTORY / name).read_text(encoding="utf-8") for name in ("style.css", "autoscroll.js"))
    ui.add_head_html(f"<style>{style}</style><script type=module>{script}</script>", shared=True)
    ui.run_with(
        app,
        title=site.title,
        favicon="💬",
        dark=None,
        language="en-US",
        tailwind=False,
        reconnect_timeout=_RECONNECT_TIMEOUT_SECONDS,
        show_welcome_message=False,
    )
