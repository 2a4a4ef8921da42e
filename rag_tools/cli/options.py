"""The options that several commands share, and their parsers."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import click

if TYPE_CHECKING:
    from rag_tools.embeddings.embedder import Embedder
    from rag_tools.knowledge.knowledge_base import KnowledgeBase
    from rag_tools.knowledge.retrieval.reranking import Reranker


DEFAULT_INDEX = "./.rag-tools"


type Command = Callable[..., None]


class IndexOptions(TypedDict):
    """The values of the options that `add_index_options` adds."""

    location: str | None
    namespace: str | None
    embedder: Embedder | None


class SearchOptions(IndexOptions):
    """The values of the options that `add_search_options` adds."""

    k: int
    where: dict[str, Any] | None
    reranker: Reranker | None


def _create_reranker(ctx: click.Context, param: click.Parameter, name: str | None) -> Reranker | None:
    if reject_empty(ctx, param, name) is None:
        return None
    from rag_tools.embeddings import LocalReranker

    reranker = LocalReranker(None if name == "default" else name)
    reranker.load_model()  # A search would only log that the model cannot be loaded.
    return reranker


def _create_embedder(ctx: click.Context, param: click.Parameter, name: str | None) -> Embedder | None:
    if name is None:
        return None
    from rag_tools.embeddings import LocalEmbedder, OpenAIEmbedder

    return OpenAIEmbedder(name.removeprefix("openai:")) if name.startswith("openai:") else LocalEmbedder(name)


def _parse_filter(ctx: click.Context, param: click.Parameter, conditions: tuple[str, ...]) -> dict[str, Any] | None:
    filters = [_parse_condition(condition) for condition in conditions]
    return {"$and": filters} if len(filters) > 1 else next(iter(filters), None)


def _parse_condition(text: str) -> Any:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise click.BadParameter(f"{text} is not JSON: {error}.") from error
    field, separator, value = text.partition("=")
    if not (field and separator):
        raise click.BadParameter(f'"{text}" is neither FIELD=VALUE nor a JSON object.')
    try:
        json_value = json.loads(value)
    except json.JSONDecodeError:
        json_value = None
    if not (isinstance(json_value, int | float) and math.isfinite(json_value)):
        return {field: value}
    from rag_tools.knowledge.stores.filters import BUILT_IN_FIELDS

    if field in BUILT_IN_FIELDS:
        return {field: json_value if field == "page" else value}
    # A shell has no types: year=2024 may mean the number or the string.
    return {field: {"$in": [json_value, value]}}


def reject_empty(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value == "":  # An unset shell variable must not select the default index, namespace or endpoint.
        raise click.BadParameter("It is empty.")
    return value


def join_words(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> str:
    """Join the words of an argument that was typed without quotes, and reject a blank one."""
    # Under an ASCII locale, Python passes non-ASCII bytes as surrogate escapes.
    text = " ".join(words).encode(errors="surrogateescape").decode(errors="replace")
    if not text.strip():
        raise click.BadParameter("It is empty.")
    return text


_index_option = click.option(
    "--index",
    "location",
    metavar="LOCATION",
    callback=reject_empty,
    help=f"An index directory, or a Chroma or PostgreSQL URL.  [default: {DEFAULT_INDEX}]",
)
_namespace_option = click.option(
    "--namespace", metavar="NAME", callback=reject_empty, help="Use only this namespace of the index."
)
reranker_option = click.option(
    "--reranker",
    metavar="[MODEL]",
    is_flag=False,
    flag_value="default",
    callback=_create_reranker,
    help="Rerank with a local cross-encoder: the default one, a Hugging Face id or a directory.",
)
embedder_option = click.option(
    "--embedder",
    metavar="MODEL",
    callback=_create_embedder,
    help="A Hugging Face id or a directory; or openai:MODEL, which sends your text to that API.",
)
where_option = click.option(
    "--where",
    metavar="FILTER",
    multiple=True,
    callback=_parse_filter,
    help="FIELD=VALUE, or JSON in Chroma's filter syntax. Repeat it to require several.",
)
_passage_count_option = click.option(
    "-k", metavar="N", type=click.IntRange(min=1), default=5, help="How many passages a search returns."
)
tool_count_option = click.option(
    "-k", metavar="N", type=click.IntRange(min=1), default=5, help="How many tools are selected by rank."
)
always_option = click.option("--always", metavar="NAME", multiple=True, help="A tool to offer whatever its rank.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def add_index_options(command: Command) -> Command:
    return _index_option(_namespace_option(embedder_option(command)))


def add_search_options(command: Command) -> Command:
    return add_index_options(_passage_count_option(where_option(reranker_option(command))))


def build_tools_option(*, required: bool) -> Callable[[Command], Command]:
    return click.option(
        "--tools",
        "tool_sources",
        metavar="SOURCE",
        multiple=True,
        required=required,
        help="A JSON or JSON Lines file of definitions, or module:name. May be repeated.",
    )


def needs_index(location: str | None, tool_sources: tuple[str, ...]) -> bool:
    """Return whether the command opens an index. With `--tools`, the default index need not exist."""
    return location is not None or not tool_sources or Path(DEFAULT_INDEX).exists()


def open_index(
    settings: IndexOptions,
    reranker: Reranker | None = None,
    *,
    create: bool = False,
    rebuild: bool = False,
    chunk_size: int | None = None,
) -> KnowledgeBase:
    """Open the index or its namespace, and close it when the command ends."""
    from rag_tools.knowledge.knowledge_base import KnowledgeBase

    knowledge_base = KnowledgeBase(
        settings["location"] or DEFAULT_INDEX,
        settings["embedder"],
        create=create,
        rebuild=rebuild,
        reranker=reranker,
        chunk_size=chunk_size,
    )
    click.get_current_context().with_resource(knowledge_base)
    return knowledge_base if settings["namespace"] is None else knowledge_base.with_namespace(settings["namespace"])
