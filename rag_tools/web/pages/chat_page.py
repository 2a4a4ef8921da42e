"""The chat page: the turns of one conversation, and the question field."""

from nicegui import ui

from rag_tools.web.chat import Chat
from rag_tools.web.chat_service import ChatService
from rag_tools.web.document_library import DocumentLibrary
from rag_tools.web.pages.document_dialog import DocumentDialog
from rag_tools.web.pages.elements import add_container, add_heading, add_icon_button, add_text
from rag_tools.web.pages.layout import Layout
from rag_tools.web.pages.turn_view import TurnView

# Polling batches the chunks of a fast stream, and keeps every tab that shows the chat current.
_REFRESH_INTERVAL_SECONDS = 0.1
# Shift+Enter inserts a line break, and Enter in an input method editor confirms a word.
_ENTER_HANDLER = "(event) => { if (!event.shiftKey && !event.isComposing) { event.preventDefault(); emit(); } }"


class ChatPage:
    def __init__(self, chats: ChatService, chat: Chat, library: DocumentLibrary, layout: Layout) -> None:
        self._chats, self._chat, self._layout = chats, chat, layout
        self._dialog = DocumentDialog(library)
        self._views: list[TurnView] = []
        with add_container("welcome") as self._welcome:
            add_heading("What would you like to know?")
            add_text("Answers come from the indexed documents. Each citation opens the passage behind it.", "muted")
        self._log = add_container("transcript").props("role=log aria-label=Conversation")
        with ui.footer(), add_container("composer"):
            self._question = ui.textarea(placeholder="Ask a question")
            self._question.props("borderless dense autogrow autofocus aria-label=Question")
            self._question.on("keydown.enter", self._send_question, js_handler=_ENTER_HANDLER)
            self._question.on("keydown.esc", self._stop_answer, args=[])
            self._send_button = add_icon_button("arrow_upward", "Send", self._send_question)
            self._stop_button = add_icon_button("stop", "Stop", self._stop_answer)
        self._refresh_turns()
        self._timer = ui.timer(_REFRESH_INTERVAL_SECONDS, self._refresh_turns)

    def _send_question(self) -> None:
        if not self._chats.start_answer(self._chat, self._question.value or ""):
            return
        self._question.value = ""
        self._focus_question()
        self._refresh_turns()
        self._layout.refresh_chat_list()
        ui.navigate.history.replace(f"?chat={self._chat.id}")
        ui.run_javascript("scrollToLatestTurn()")

    def _stop_answer(self) -> None:
        self._chats.stop_answer(self._chat)
        self._focus_question()

    def _focus_question(self) -> None:
        self._question.run_method("focus")

    def _refresh_turns(self) -> None:
        if self._chat.is_deleted:
            self._timer.cancel()
            ui.navigate.to("/")
            return
        with self._log:
            new_turns = self._chat.turns[len(self._views) :]
            self._views += [TurnView(turn, self._dialog, self._focus_question) for turn in new_turns]
        for view in self._views:
            view.refresh()
        self._welcome.visible = not self._views
        self._send_button.visible = not self._chat.is_answering
        self._stop_button.visible = self._chat.is_answering
