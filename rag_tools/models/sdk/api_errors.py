"""Translates an SDK's exceptions into one-line ModelErrors that name the next step."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from typing import Any
from urllib.parse import urlsplit

from rag_tools.errors import ModelError

_PROBLEM_AND_ADVICE_BY_STATUS = {
    401: ("rejected the API key", "Check {key_variable}, or the key of your client."),
    403: ("denied access", "Check that the key may use this model."),
    404: ("was not found", "Check the model's name and the base URL. An OpenAI-compatible URL usually ends in /v1."),
    429: ("is at its rate limit or quota", "Wait and retry, or check the account's limits."),
}
_MAX_DETAIL_CHARACTERS = 400
# A shorter key is a placeholder such as "none", and replacing it would garble the message.
_MIN_SECRET_CHARACTERS = 8


class IncompleteResponseError(Exception):
    """A response ended without a finish reason."""


class FailedResponseError(Exception):
    """The server reported an error within a response that had the status 200. The argument is its message."""


@contextmanager
def translate_api_errors(sdk_name: str, model_name: str, client: Any, rejection_advice: str = "") -> Iterator[None]:
    """Raise a ModelError for any failure of a request that `client` sends within the block.

    Args:
        sdk_name: "openai" or "anthropic".
        model_name: The model, for the message.
        client: A client of that SDK.
        rejection_advice: The next step if the server rejects the request as invalid.
    """
    import httpx2

    sdk = sys.modules[sdk_name]

    def build_error(problem: str, advice: str, status_code: int | None = None) -> ModelError:
        host = urlsplit(str(getattr(client, "base_url", ""))).netloc.rpartition("@")[2]
        return ModelError(f'Model "{model_name}" at {host} {problem}. {advice}'.rstrip(), status_code=status_code)

    try:
        yield
    except IncompleteResponseError:
        advice = "Retry; if it persists, check the base URL and the server's log."
        raise build_error("returned no complete answer", advice) from None
    except (sdk.APITimeoutError, httpx2.TimeoutException) as error:
        raise build_error("timed out", "Retry, or raise the client's timeout.") from _select_cause(error, client)
    except (sdk.APIConnectionError, httpx2.TransportError) as error:
        problem = "could not be reached, or the connection dropped before the answer was complete"
        raise build_error(problem, "Check the base URL and the server, then retry.") from _select_cause(error, client)
    except (sdk.APIError.__base__, FailedResponseError, JSONDecodeError) as error:
        detail = _extract_detail(error, client)
        if (status_code := getattr(error, "status_code", 0)) < 300:
            raise build_error(f"aborted its response ({detail})", "Retry.") from _select_cause(error, client)
        default = ("failed", "Retry later.") if status_code >= 500 else ("rejected the request", rejection_advice)
        problem, advice = _PROBLEM_AND_ADVICE_BY_STATUS.get(status_code, default)
        advice = advice.replace("{key_variable}", f"{sdk_name.upper()}_API_KEY")
        raise build_error(f"{problem} (HTTP {status_code}: {detail})", advice, status_code) from _select_cause(
            error, client
        )


def _extract_detail(error: Exception, client: Any) -> str:
    """Return the server's message on one line, with the API key redacted: some servers quote a rejected key."""
    body = getattr(error, "body", None)
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    detail = " ".join(str(body.get("message", body) if isinstance(body, dict) else error).split())
    for secret in _list_secrets(client):
        detail = detail.replace(secret, "***")
    return detail[:_MAX_DETAIL_CHARACTERS].rstrip(".")


def _select_cause(error: Exception, client: Any) -> Exception | None:
    """Return `error`, or None if it or one of its causes quotes the API key, which a traceback would print."""
    text = "".join(traceback.format_exception(error, limit=0))
    return None if any(secret in text for secret in _list_secrets(client)) else error


def _list_secrets(client: Any) -> list[str]:
    values = (getattr(client, "api_key", None), getattr(client, "auth_token", None))
    secrets = (value.strip() for value in values if isinstance(value, str))
    return [secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARACTERS]
