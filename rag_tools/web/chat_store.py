"""Stores each visitor's conversations in SQLite."""

import json
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from rag_tools._internal.sqlite_connection import Database
from rag_tools.agent import Conversation
from rag_tools.tools.passage import Passage
from rag_tools.web.chat import Chat, ToolStep, Turn

_BUSY_TIMEOUT_SECONDS = 10
_MAX_TITLE_CHARACTERS = 100
_SCHEMA = """
CREATE TABLE IF NOT EXISTS chats (
    visitor_id TEXT, id TEXT, title TEXT, update_time REAL, turns TEXT, conversation TEXT, PRIMARY KEY (visitor_id, id)
)
"""


class ChatSummary(NamedTuple):
    id: str
    title: str


class ChatStore:
    """Every read and write names the visitor, so that a chat's id alone gives no access to it."""

    def __init__(self, data_directory: Path) -> None:
        path = data_directory / "conversations.sqlite"
        self._database = Database(path, f'The conversation database "{path}"', _BUSY_TIMEOUT_SECONDS)
        self._database.create_file()
        self._execute(_SCHEMA)

    def list_chats(self, visitor_id: str) -> list[ChatSummary]:
        """Return the visitor's chats, the most recently updated first."""
        rows = self._execute("SELECT id, title FROM chats WHERE visitor_id = ? ORDER BY update_time DESC", visitor_id)
        return [ChatSummary(*row) for row in rows]

    def load_chat(self, visitor_id: str, chat_id: str) -> Chat | None:
        rows = self._execute(
            "SELECT turns, conversation FROM chats WHERE visitor_id = ? AND id = ?", visitor_id, chat_id
        )
        if not rows:
            return None
        turns, conversation = map(json.loads, rows[0])
        return Chat(visitor_id, chat_id, [_parse_turn(turn) for turn in turns], Conversation(**conversation))

    def save_chat(self, chat: Chat) -> None:
        self._execute(
            "INSERT OR REPLACE INTO chats VALUES (?, ?, ?, ?, ?, ?)",
            chat.visitor_id,
            chat.id,
            " ".join(chat.turns[0].question.split())[:_MAX_TITLE_CHARACTERS],
            time.time(),
            json.dumps([_serialize_turn(turn) for turn in chat.turns]),
            json.dumps(asdict(chat.conversation)),
        )

    def delete_chat(self, visitor_id: str, chat_id: str) -> None:
        self._execute("DELETE FROM chats WHERE visitor_id = ? AND id = ?", visitor_id, chat_id)

    def close(self) -> None:
        self._database.close()

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._database.connect() as connection:
            return connection.execute(statement, parameters).fetchall()


def _serialize_turn(turn: Turn) -> dict[str, Any]:
    steps = [replace(step, decision=None) for step in turn.steps]
    sources = [replace(passage, metadata={}) for passage in turn.sources]  # Metadata is not shown, and may not be JSON.
    return asdict(replace(turn, steps=steps, sources=sources))


def _parse_turn(data: dict[str, Any]) -> Turn:
    turn = Turn(**data)
    turn.steps = [ToolStep(**step) for step in data["steps"]]
    turn.sources = [Passage(**source) for source in data["sources"]]
    if turn.status == "running":
        turn.finish("The server stopped before the answer was complete.")
    return turn
