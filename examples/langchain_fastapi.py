"""A support backend for many tenants, with uploads, streamed answers, linked citations and approval of refunds.

pip install ".[langchain]" langchain-openai fastapi python-multipart uvicorn
OPENAI_API_KEY=... API_TOKENS='{"secret": "acme"}' uvicorn --factory examples.langchain_fastapi:create_app
"""

import json
import os
from typing import Annotated
from urllib.parse import quote

from fastapi import Body, Depends, FastAPI, HTTPException, Request, UploadFile
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from langchain.agents import create_agent
from langchain.messages import AIMessageChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from rag_tools import DocumentNotFoundError, KnowledgeBase, RAGTool, RagToolsError, tool
from rag_tools_langchain import ToolSelectorMiddleware, get_cited_sources, to_langchain


def authenticate_tenant(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if (tenant := json.loads(os.environ["API_TOKENS"]).get(token.credentials)) is None:
        raise HTTPException(401, "Unknown token.")
    return tenant


Tenant = Annotated[str, Depends(authenticate_tenant)]


@tool(requires_approval=True)
def issue_refund(order_id: str, tenant: str) -> str:
    """Refund an order."""
    return f"Refunded order {order_id} of {tenant}."


def create_app(index: str = "index") -> FastAPI:
    app, knowledge = FastAPI(), KnowledgeBase(index)
    documents = RAGTool(knowledge, namespace=lambda ctx: ctx.deps["tenant"])
    agent = create_agent(
        os.environ.get("RAG_TOOLS_MODEL", "openai:gpt-6-sol"),
        to_langchain([*documents.get_tools(), issue_refund.bind_arguments(tenant=lambda ctx: ctx.deps["tenant"])]),
        system_prompt="Answer from the documents, and cite passages like [1].",
        middleware=[ToolSelectorMiddleware()],
        checkpointer=InMemorySaver(),
    )

    async def stream_events(agent_input, tenant: str, chat_id: str):
        config = {"configurable": {"thread_id": json.dumps([tenant, chat_id])}}
        async for chunk, _ in agent.astream(agent_input, config, context={"tenant": tenant}, stream_mode="messages"):
            if isinstance(chunk, AIMessageChunk) and chunk.text:
                yield json.dumps({"text": chunk.text}) + "\n"
        state = await agent.aget_state(config)
        cited = get_cited_sources(state.values.get("messages", []))
        citations = [{"number": item.number, "label": item.citation, "url": item.url} for item in cited]
        approvals = {pause.id: pause.value for pause in state.interrupts}
        yield json.dumps({"citations": citations, "approvals": approvals}) + "\n"

    @app.post("/documents")
    def upload_document(file: UploadFile, tenant: Tenant, request: Request):
        metadata = {"url": f"{request.base_url}documents/{quote(file.filename)}"}
        try:
            document = knowledge.with_namespace(tenant).add_file(file.file, name=file.filename, metadata=metadata)
        except RagToolsError as error:
            raise HTTPException(422, str(error)) from error
        return {"source": document.source}

    @app.get("/documents/{source:path}", response_class=PlainTextResponse)
    def read_document(source: str, tenant: Tenant):
        try:
            return knowledge.with_namespace(tenant).get_document(source).text
        except DocumentNotFoundError as error:
            raise HTTPException(404, str(error)) from error

    @app.post("/chats/{chat_id}/messages")
    def send_message(chat_id: str, text: Annotated[str, Body(embed=True)], tenant: Tenant):
        events = stream_events({"messages": [("user", text)]}, tenant, chat_id)
        return StreamingResponse(events, media_type="application/x-ndjson")

    @app.post("/chats/{chat_id}/approvals")
    def decide_approvals(chat_id: str, decisions: dict[str, bool], tenant: Tenant):
        events = stream_events(Command(resume=decisions), tenant, chat_id)
        return StreamingResponse(events, media_type="application/x-ndjson")

    return app
