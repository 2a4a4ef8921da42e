"""The LLM of the LlamaIndex examples, configured by RAG_TOOLS_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY."""

import os
import sys

from llama_index.core.llms import LLM, LLMMetadata
from llama_index.llms.openai import OpenAI, OpenAIResponses


class CompatibleModel(OpenAI):
    """Accepts any model name. LlamaIndex's OpenAI class rejects names that it does not know, such as local models."""

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(
            model_name=self.model, context_window=32_000, is_chat_model=True, is_function_calling_model=True
        )


def create_llm() -> LLM:
    name, base_url = os.environ.get("RAG_TOOLS_MODEL"), os.environ.get("OPENAI_BASE_URL")
    if not name:
        sys.exit("Set RAG_TOOLS_MODEL to a name such as gpt-6-sol, and OPENAI_API_KEY or OPENAI_BASE_URL to reach it.")
    api_key = os.environ.get("OPENAI_API_KEY") or "none"
    # Current OpenAI models call tools only on the Responses API. Most other servers have only Chat Completions.
    if not base_url or name.startswith(("openai:", "gpt-5", "gpt-6")):
        return OpenAIResponses(model=name.removeprefix("openai:"), api_base=base_url, api_key=api_key)
    return CompatibleModel(model=name, api_base=base_url, api_key=api_key)
