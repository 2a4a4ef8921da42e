"""Asks an MCP client to approve a call, through elicitation."""

import hashlib
import json
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from rag_tools import ToolCall, ToolError
from rag_tools.adapters import replace_lone_surrogates
from rag_tools_mcp.extension_fields import get_extension_fields

_EMPTY_FORM: dict[str, Any] = {"type": "object", "properties": {}}


class ClientApproval:
    """The approval of one `tools/call` request.

    Attributes:
        input_request: Set if the client must answer an elicitation and then send the request again.
        is_unavailable: Whether the call needed approval and the client does not support elicitation.
    """

    def __init__(self, context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> None:
        self._context, self._params = context, params
        self.input_request: types.InputRequiredResult | None = None
        self.is_unavailable = False

    async def request(self, call: ToolCall) -> bool:
        """Return the user's decision, or raise ToolError if there is none yet."""
        if get_extension_fields(self._params).get("approved") is True:
            return True  # from_mcp has asked its own application.
        if not self._supports_forms():
            self.is_unavailable = True
            raise ToolError(f'"{call.name}" did not run. It requires approval, and the client has no elicitation.')

        arguments = json.dumps(call.arguments, ensure_ascii=False, sort_keys=True)
        message = replace_lone_surrogates(f'Run the tool "{call.name}" with these arguments?\n{arguments}')
        if self._context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            result = await self._context.session.elicit_form(message, _EMPTY_FORM, self._context.request_id)
            return result.action == "accept"

        # The key depends on the call, so an answer cannot approve other arguments.
        key = f"approval-{hashlib.sha256(message.encode()).hexdigest()[:32]}"
        if isinstance(response := (self._params.input_responses or {}).get(key), types.ElicitResult):
            return response.action == "accept"
        form = types.ElicitRequestFormParams(message=message, requested_schema=_EMPTY_FORM)
        self.input_request = types.InputRequiredResult(input_requests={key: types.ElicitRequest(params=form)})
        raise ToolError(f'"{call.name}" is waiting for approval.')

    def _supports_forms(self) -> bool:
        capabilities = self._context.session.client_capabilities
        elicitation = capabilities.elicitation if capabilities else None
        # A capability that names no mode means form mode.
        return elicitation is not None and (elicitation.form is not None or elicitation.url is None)
