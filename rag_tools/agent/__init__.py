"""The Agent, its run loop, its history and its events."""

from rag_tools.agent.agent import Agent, ChatOptions
from rag_tools.agent.conversation import Conversation
from rag_tools.agent.events import Reply, ToolFinished, ToolProgress, ToolStarted

__all__ = ["Agent", "ChatOptions", "Conversation", "Reply", "ToolFinished", "ToolProgress", "ToolStarted"]
