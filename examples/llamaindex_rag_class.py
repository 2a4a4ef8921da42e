"""A Tool subclass that wraps a LlamaIndex query engine, with typed arguments and a typed result.

pip install ".[llamaindex]" llama-index-llms-openai
OPENAI_API_KEY=... RAG_TOOLS_MODEL=gpt-6-sol python examples/llamaindex_rag_class.py "How is overtime paid?"
"""

import asyncio
import sys

from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llamaindex_model import create_llm
from llamaindex_query_engine import build_handbook_engine
from pydantic import BaseModel, Field

from rag_tools import Tool, ToolContext
from rag_tools_llamaindex import ToolProgress, to_llamaindex


class Question(BaseModel):
    question: str = Field(min_length=3, description="The question, complete without the conversation.")


class Answer(BaseModel):
    answer: str
    sections: list[str]


class HandbookTool(Tool):
    name = "handbook"
    description = "Answers questions about working hours, leave and pay."
    parameters_type = Question
    response_type = Answer

    def __init__(self, engine: BaseQueryEngine) -> None:
        self.engine = engine

    async def run(self, query: Question, ctx: ToolContext) -> Answer:
        ctx.progress(f"Reading the handbook: {query.question}")
        response = await (await self.engine.aquery(query.question)).get_response()
        sections = [node.text.splitlines()[0].lstrip("# ") for node in response.source_nodes]
        return Answer(answer=str(response), sections=sections)


async def main(question: str) -> None:
    agent = FunctionAgent(tools=[to_llamaindex(HandbookTool(build_handbook_engine()))], llm=create_llm())
    handler = agent.run(question)
    async for event in handler.stream_events():
        if isinstance(event, ToolProgress):
            print(event.item)
        elif isinstance(event, ToolCallResult) and not event.tool_output.is_error:
            print("Sections:", ", ".join(event.tool_output.raw_output.sections))
    print(await handler)


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "How is overtime paid?"))
