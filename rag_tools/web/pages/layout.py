"""The header, and the sidebar with the navigation and the visitor's conversations."""

from dataclasses import dataclass
from functools import partial

from nicegui import ui

from rag_tools.web.chat_service import ChatService
from rag_tools.web.chat_store import ChatSummary
from rag_tools.web.document_library import DocumentLibrary
from rag_tools.web.pages.elements import add_container, add_icon_button, add_text, confirm_deletion


@dataclass(frozen=True)
class Site:
    """What all pages share. `chats` is None if there is no model."""

    title: str
    library: DocumentLibrary
    chats: ChatService | None


class Layout:
    def __init__(self, site: Site, visitor_id: str, current_url: str) -> None:
        self._chats, self._visitor_id, self._current_url = site.chats, visitor_id, current_url
        ui.colors(primary="#3b5bdb", negative="#d6336c")
        drawer = ui.left_drawer(value=False, top_corner=True, bottom_corner=True).props("show-if-above width=272")
        with ui.header():
            add_icon_button("menu", "Menu", drawer.toggle).classes("menu-button")
            add_text(site.title, "site-title ellipsis")
        with drawer, add_container("sidebar", "nav"):
            if site.chats:
                self._add_link("New chat", "/", "add")
            self._add_link("Search", "/search" if site.chats else "/", "search")
            self._add_link("Documents", "/documents", "description")
            self._chat_list = add_container("chat-list")
        self.refresh_chat_list()

    def refresh_chat_list(self) -> None:
        if self._chats is None:
            return
        with self._chat_list.clear():
            if summaries := self._chats.list_chats(self._visitor_id):
                add_text("Conversations", "caption")
            for summary in summaries:
                with add_container("chat-entry"):
                    self._add_link(summary.title, f"/?chat={summary.id}")
                    delete_chat = partial(self._delete_chat, self._chats, summary)
                    add_icon_button("delete_outline", f"Delete conversation: {summary.title}", delete_chat)

    def _add_link(self, label: str, url: str, icon: str | None = None) -> None:
        with ui.link(target=url).classes("navigation-link") as link:
            if icon:
                ui.icon(icon)
            add_text(label, "ellipsis")
        if url == self._current_url:
            link.props("aria-current=page")

    async def _delete_chat(self, chats: ChatService, summary: ChatSummary) -> None:
        if await confirm_deletion(f"Delete the conversation “{summary.title}”?"):
            chats.delete_chat(self._visitor_id, summary.id)
            self.refresh_chat_list()
