"""A tool that calls the agent's own model. Its translation streams to the user, and is the agent's answer.

Set RAG_TOOLS_MODEL, such as openai:gpt-6-sol or anthropic:claude-sonnet-5-6, and that provider's API key. Then:
python examples/code_translator.py
"""

import asyncio
from collections.abc import AsyncIterator

from rag_tools import Agent, Reply, ToolContext, ToolProgress, tool

REQUEST = "Translate this to Rust:\n\ndef mean(numbers):\n    return sum(numbers) / len(numbers)"


@tool(return_direct=True)
async def translate_code(code: str, language: str, ctx: ToolContext) -> AsyncIterator[str]:
    """Translate source code into another programming language.

    Args:
        code: The code, exactly as the user gave it.
        language: The language to translate into.
    """
    instructions = f"Translate the code into idiomatic {language}. Reply with code only."
    async for chunk in ctx.stream_chunks(code, instructions=instructions, temperature=0):
        yield chunk


async def main() -> None:
    agent = Agent(tools=[translate_code], tool_choice="required")
    async for event in agent.astream(REQUEST):
        if isinstance(event, ToolProgress):
            print(event.item, end="", flush=True)
        elif isinstance(event, Reply):
            # A translation has been printed already, chunk by chunk.
            print("" if event.stop_reason == "return_direct" else event.content)


if __name__ == "__main__":
    asyncio.run(main())
