"""An OpenAPI document becomes tools through FastMCP and `from_mcp`."""

from typing import Annotated

import fastmcp
import httpx2
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from rag_tools import Agent, OpenAIResponsesModel
from rag_tools_mcp import from_mcp
from tests.integrations.mcp.conftest import serve_http
from tests.support.chat_server import ChatServer, call


def check_token(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    if credentials.credentials != "api-token":
        raise HTTPException(401)


api = FastAPI(dependencies=[Depends(check_token)])


@api.get("/accounts/{account_id}/tickets", operation_id="list_tickets")
def list_tickets(account_id: int, status: str) -> list[str]:
    """List the support tickets of an account."""
    return [f"{status} ticket of account {account_id}"]


@api.get("/health", operation_id="get_health")
def get_health() -> str:
    """Report whether the service is running."""
    return "ok"


async def test_agent_calls_an_authenticated_operation_with_a_bound_argument():
    steps = [call("list_tickets", status="open", account_id=8), call("list_tickets", status="open"), "Done."]
    with serve_http(api) as url, ChatServer(*steps) as chat_server:
        headers = {"Authorization": "Bearer api-token"}
        async with (
            httpx2.AsyncClient(base_url=url.removesuffix("/mcp"), headers=headers) as http_client,
            fastmcp.Client(fastmcp.FastMCP.from_openapi(api.openapi(), client=http_client)) as client,
        ):
            tools = [
                tool.bind_arguments(account_id=lambda ctx: ctx.deps["account_id"])
                if "account_id" in tool.schema["properties"]
                else tool
                for tool in await from_mcp(client.session)
            ]
            model = OpenAIResponsesModel("gpt-6-sol", base_url=chat_server.url, api_key="test")
            agent = Agent(model, tools=tools, selector=True)
            reply = await agent.achat("Which tickets are open?", deps={"account_id": 7})
    assert list(chat_server.requests[0].tools["list_tickets"]["parameters"]["properties"]) == ["status"]
    assert "account 8" not in reply.results[0].content
    assert "open ticket of account 7" in reply.results[1].content
