"""Parses the URL of a PostgreSQL index, without ever repeating its password."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rag_tools.errors import UsageError

DEFAULT_SCHEMA_NAME = "rag_tools"
_SCHEMA_NAME_PATTERN = re.compile(r"(?!pg_)[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}")
# SQLAlchemy's form, "postgresql+psycopg://", is what LangChain and LlamaIndex users already have.
_SCHEME_PATTERN = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SCHEMA_PARAMETER_PATTERN = re.compile(r"(?<=[?&])schema=([^&]*)&?")


@dataclass(frozen=True)
class PostgresURL:
    """The parts of a URL.

    Attributes:
        parameters: The libpq connection parameters.
        schema_name: The schema that holds the tables of the index.
    """

    parameters: dict[str, str] = field(repr=False)
    schema_name: str

    @property
    def address(self) -> str:
        """The hosts, ports and database."""
        hosts, ports = (self.parameters.get(name, "").split(",") for name in ("host", "port"))
        ports = ports if len(ports) == len(hosts) else ports[:1] * len(hosts)
        servers = (f"{host}:{port}" if port else host for host, port in zip(hosts, ports, strict=True))
        return f"{','.join(servers)}/{self.parameters.get('dbname', '')}"

    @property
    def has_several_hosts(self) -> bool:
        return any("," in self.parameters.get(name, "") for name in ("host", "hostaddr"))

    def redact_text(self, text: str) -> str:
        """Return `text` without the URL's passwords."""
        for name in ("password", "sslpassword"):
            if password := self.parameters.get(name):
                text = text.replace(password, "***")
        return text


def parse_postgres_url(url: str, collection_name: str | None) -> PostgresURL:
    """Parse a libpq URL that may also have the parameter `schema`, which `collection_name` can replace."""
    url = _SCHEME_PATTERN.sub("postgresql://", url, count=1)
    schema_match = _SCHEMA_PARAMETER_PATTERN.search(url, url.find("@") + 1 if "@" in url.partition("?")[0] else 0)
    if schema_match:
        url = (url[: schema_match.start()] + url[schema_match.end() :]).rstrip("?&")
    parameters = _parse_parameters(url)
    names = {name for name in (schema_match and unquote(schema_match[1]), collection_name) if name is not None}
    if len(names) > 1:
        raise UsageError("The PostgreSQL URL has schema=, and collection= names another schema. Pass only one.")
    schema_name = next(iter(names), DEFAULT_SCHEMA_NAME)
    if not isinstance(schema_name, str) or not _SCHEMA_NAME_PATTERN.fullmatch(schema_name):
        raise UsageError(
            f"An index cannot be in a PostgreSQL schema named {schema_name!r:.80}. "
            'Use up to 63 letters, digits, "_", "-" and ".", and do not start with "pg_".'
        )
    return PostgresURL(parameters, schema_name)


def _parse_parameters(url: str) -> dict[str, str]:
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except psycopg.Error, ValueError:
        parameters = None
    # With an unescaped "@" or "/" in the password, libpq takes a part of it for the host, the port or the database.
    if (
        parameters is None
        or "\0" in url
        or "@" in parameters.get("host", "") + parameters.get("dbname", "")
        or not re.fullmatch(r"[\d,]*", parameters.get("port", ""))
    ):
        # The message and its context omit the URL, which may hold a password.
        raise UsageError(
            "The PostgreSQL URL is not of the form postgresql://user:password@host:port/database?parameter=value, "
            'with the parameters of libpq and "schema". Percent-encode any "@", "/", "%" or space in the password.'
        )
    return parameters
