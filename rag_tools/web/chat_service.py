"""Runs answers in background tasks, so that they continue while a page reloads."""

import asyncio
import logging
from contextlib import aclosing
from functools import partial
from weakref import WeakValueDictionary

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.agent import Agent
from rag_tools.errors import RagToolsError
from rag_tools.web.chat import Chat, Turn
from rag_tools.web.chat_store import ChatStore, ChatSummary
from rag_tools.web.turn_recorder import TurnRecorder

logger = logging.getLogger(__name__)


class ChatService:
    """The chats of all visitors. Tabs that show the same chat share one `Chat` object."""

    def __init__(self, agent: Agent, store: ChatStore) -> None:
        self._agent, self._store = agent, store
        self._open_chats: WeakValueDictionary[tuple[str, str], Chat] = WeakValueDictionary()
        self._tasks_by_chat_id: dict[str, asyncio.Task[None]] = {}

    def list_chats(self, visitor_id: str) -> list[ChatSummary]:
        return self._store.list_chats(visitor_id)

    def open_chat(self, visitor_id: str, chat_id: str = "") -> Chat:
        """Return the visitor's chat with that id, or else a new one, which is stored with its first question."""
        chat = self._open_chats.get((visitor_id, chat_id)) or self._store.load_chat(visitor_id, chat_id)
        chat = chat or Chat(visitor_id)
        self._open_chats[visitor_id, chat.id] = chat
        return chat

    def delete_chat(self, visitor_id: str, chat_id: str) -> None:
        self._store.delete_chat(visitor_id, chat_id)
        if chat := self._open_chats.pop((visitor_id, chat_id), None):
            chat.is_deleted = True
            self.stop_answer(chat)

    def start_answer(self, chat: Chat, question: str) -> bool:
        """Start a turn. Return False if `question` is blank, or `chat` is deleted or is still answering."""
        if not question.strip() or chat.is_answering or chat.is_deleted:
            return False
        chat.turns.append(Turn(replace_lone_surrogates(question.strip())))
        task = self._tasks_by_chat_id[chat.id] = asyncio.create_task(self._stream_answer(chat))
        # A callback, because a task that is cancelled before it starts runs no `finally` block.
        task.add_done_callback(partial(self._finish_turn, chat))
        self._save_chat(chat)
        return True

    def stop_answer(self, chat: Chat) -> None:
        if task := self._tasks_by_chat_id.get(chat.id):
            task.cancel()

    async def stop_all_answers(self) -> None:
        """Cancel the running answers, and wait until their partial text is stored."""
        tasks = list(self._tasks_by_chat_id.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _stream_answer(self, chat: Chat) -> None:
        turn = chat.turns[-1]
        recorder = TurnRecorder(turn)
        events = self._agent.astream(
            turn.question, conversation=chat.conversation, on_approval=recorder.request_approval
        )
        async with aclosing(events):
            async for event in events:
                recorder.record_event(event)

    def _finish_turn(self, chat: Chat, task: asyncio.Task[None]) -> None:
        del self._tasks_by_chat_id[chat.id]
        turn = chat.turns[-1]
        if task.cancelled():
            turn.finish("Stopped.")
        elif (error := task.exception()) is None:
            turn.finish(turn.notice)
        elif isinstance(error, RagToolsError):
            logger.warning("An answer failed: %s", error)
            turn.finish(str(error), has_failed=True)
        else:
            logger.error("An answer failed: %r", error, exc_info=error)
            turn.finish("The answer failed. The server's log has the cause.", has_failed=True)
        self._save_chat(chat)

    def _save_chat(self, chat: Chat) -> None:
        try:
            if not chat.is_deleted:
                self._store.save_chat(chat)
        except RagToolsError as error:
            logger.error("A conversation was not saved: %s", error)
            chat.turns[-1].notice = "This conversation could not be saved. The server's log has the cause."
