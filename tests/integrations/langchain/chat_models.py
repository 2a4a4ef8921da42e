"""LangChain's real clients, pointed at a ChatServer."""

from langchain_openai import ChatOpenAI


def build_chat_model(server, name, **options):
    # The tests use several event loops, so no connection may outlive its request.
    options |= {"model": name, "api_key": "test", "max_retries": 0, "default_headers": {"Connection": "close"}}
    if name.startswith("claude"):
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(base_url=server.origin, **options)
    return ChatOpenAI(base_url=server.url, **options)
