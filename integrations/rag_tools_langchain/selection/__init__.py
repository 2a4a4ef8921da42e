"""Tool selection for `create_agent`, `AgentExecutor` and `ToolSearchMiddleware`."""
