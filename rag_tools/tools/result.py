"""The result of a tool call, and its message in each provider's format."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.tools.citations.search_results import format_search_results, parse_search_results
from rag_tools.tools.formats import Format, check_format
from rag_tools.tools.passage import Passage

# About 60,000 tokens of English text, which is half of a 128,000-token context window.
MAX_RESULT_CHARACTERS = 250_000

# The image formats that OpenAI and Anthropic accept, each with the first bytes of its files.
_SIGNATURES_BY_MIME_TYPE = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_BASE64_PATTERN = re.compile(rb"[A-Za-z0-9+/\r\n]*+={0,2}\s*")


@dataclass(frozen=True, init=False)
class Image:
    """An image for the model. Set either `data` or `url`.

    Attributes:
        data: The image file, in base64. The constructor also takes the bytes of the file, and encodes them.
        mime_type: The media type of `data`. For bytes in a format that providers accept, it is detected.
        url: The URL of the image.
    """

    data: str = field(default="", repr=False)
    mime_type: str = "image/png"
    url: str | None = None

    def __init__(self, data: str | bytes = "", mime_type: str = "image/png", url: str | None = None) -> None:
        if isinstance(data, bytes | bytearray | memoryview):
            file_bytes = b64decode(data) if _BASE64_PATTERN.fullmatch(data) and len(data) % 4 == 0 else bytes(data)
            data, mime_type = b64encode(file_bytes).decode(), _detect_mime_type(file_bytes) or mime_type
        vars(self).update(data=data, mime_type=mime_type, url=url)

    @classmethod
    def from_bytes(cls, data: bytes, mime_type: str = "image/png") -> Image:
        """Create an image from the contents of an image file.

        Args:
            data: The contents of the file.
            mime_type: Its media type, if it is not PNG, JPEG, GIF or WebP, which are detected.

        Returns:
            The image.
        """
        return cls(b64encode(data).decode(), _detect_mime_type(data) or mime_type)

    @classmethod
    def from_uri(cls, uri: str) -> Image:
        """Create an image from a URI.

        Args:
            uri: A URL or a base64 `data:` URI.

        Returns:
            The image.
        """
        header, separator, data = uri.partition(";base64,")
        return cls(data, header.removeprefix("data:")) if separator and header.startswith("data:") else cls(url=uri)

    @property
    def uri(self) -> str:
        """The URL, or else a `data:` URI."""
        return self.url or f"data:{self.mime_type};base64,{self.data}"

    @property
    def is_supported(self) -> bool:
        """Whether providers accept the format. They take PNG, JPEG, GIF and WebP, and reject others such as SVG."""
        is_svg_url = not self.data and (self.url or "").partition("?")[0].lower().endswith(".svg")
        return self.mime_type in _SIGNATURES_BY_MIME_TYPE and not is_svg_url


def _detect_mime_type(file_bytes: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES_BY_MIME_TYPE.items() if signature.match(file_bytes)), None)


@dataclass(frozen=True)
class ToolResult:
    """The result of one tool call. The model receives `content` and `images`; the rest is for the application.

    Attributes:
        content: The text for the model, truncated to the tool's `max_result_characters`.
        value: The validated return value. It is never truncated.
        is_error: Whether the call failed.
        call_id: The model's id for the call.
        name: The name of the tool.
        images: The images for the model.
        sources: The passages that `content` is based on.
        artifact: Any other data for the application.
        exception: The exception that made the call fail.
        return_direct: Whether this result ends the agent's run.
        is_unknown_tool: Whether the call failed because no tool of that name is available.
    """

    content: str = ""
    value: Any = None
    is_error: bool = False
    call_id: str | None = None
    name: str = ""
    images: tuple[Image, ...] = ()
    sources: tuple[Passage, ...] = ()
    artifact: Any = None
    exception: BaseException | None = None
    return_direct: bool = False
    is_unknown_tool: bool = False

    @classmethod
    def of(cls, value: Any) -> ToolResult:
        """Create a result from a return value.

        Args:
            value: A string, an `Image`, a list with images, a list of Anthropic `search_result` blocks, or any value
                that can be serialized as JSON.

        Returns:
            A result whose `content` is the string or the JSON, and whose `images` are the images.

        Raises:
            ValueError: If `value` cannot be serialized.
        """
        if passages := parse_search_results(value):
            return cls(format_search_results(value, passages), value, sources=tuple(passages))
        parts = value if isinstance(value, list | tuple) else (value,)
        if images := tuple(part for part in parts if isinstance(part, Image)):
            text = "\n".join(_serialize_content(part) for part in parts if not isinstance(part, Image))
            return cls(text, value, images=images)
        return cls(_serialize_content(value), value)

    def message(self, format: Format = "openai") -> dict[str, Any]:
        """Build the reply to append to the conversation.

        Args:
            format: The provider's format.

        Returns:
            The message. For Anthropic it is a content block of the next user message.

        Raises:
            UsageError: If `format` is unknown.
        """
        check_format(format)
        if format == "mcp":
            return self._build_mcp_message()
        images = [image for image in self.images if image.is_supported and format != "openai"]
        notes = [
            f"[image: {image.url or image.mime_type}, not shown in a tool reply]"
            for image in self.images
            if image not in images
        ]
        text = "\n".join(filter(None, [self.content, *notes]))
        if format == "openai":
            return {"role": "tool", "tool_call_id": self.call_id, "content": text}
        if format == "responses":
            image_blocks: list[Any] = [{"type": "input_image", "image_url": image.uri} for image in images]
            output = _build_content(text, "input_text", image_blocks)
            return {"type": "function_call_output", "call_id": self.call_id, "output": output}
        image_blocks = [{"type": "image", "source": _build_anthropic_source(image)} for image in images]
        content = self.search_result_blocks or _build_content(text, "text", image_blocks)
        return {"type": "tool_result", "tool_use_id": self.call_id, "content": content, "is_error": self.is_error}

    @property
    def search_result_blocks(self) -> list[dict[str, Any]]:
        """The Anthropic blocks that the tool returned. It is empty if `content` differs, as after truncation."""
        if self.images or not self.sources or not parse_search_results(self.value):
            return []
        return list(self.value) if self.content == format_search_results(self.value, self.sources) else []

    def _build_mcp_message(self) -> dict[str, Any]:
        image_blocks = [
            {"type": "image", "data": image.data, "mimeType": image.mime_type}
            if image.data
            else {"type": "resource_link", "uri": image.url, "name": "image"}
            for image in self.images
        ]
        blocks = (
            image_blocks
            if image_blocks and not self.content
            else [{"type": "text", "text": self.content}, *image_blocks]
        )
        message: dict[str, Any] = {"content": blocks, "isError": self.is_error}
        if not self.is_error and isinstance(structured_content := as_json_data(self.value), dict):
            message["structuredContent"] = structured_content
        return message


def _build_content(text: str, text_block_type: str, image_blocks: list[Any]) -> str | list[Any]:
    if not image_blocks:
        return text
    return [{"type": text_block_type, "text": text}, *image_blocks] if text else image_blocks


def _build_anthropic_source(image: Image) -> dict[str, Any]:
    if image.data:
        return {"type": "base64", "media_type": image.mime_type, "data": image.data}
    return {"type": "url", "url": image.url}


def truncate_content(content: str, max_characters: int | None = MAX_RESULT_CHARACTERS) -> str:
    """Shorten text for a model, and end it with a notice that says so.

    Args:
        content: The text.
        max_characters: The maximum length of the result, including the notice. None means no limit.

    Returns:
        `content` itself if it fits, so a second truncation to the same limit changes nothing.
    """
    if max_characters is None or len(content) <= max_characters:
        return content
    notice = (
        f"\n[Truncated: the result has {len(content):,} characters, and the limit is {max_characters:,}. "
        "The rest is omitted.]"
    )
    return content[: max(max_characters - len(notice), 0)] + notice


def as_json_data(value: Any) -> Any:
    """Return `value` as plain JSON data, or None if it cannot be serialized."""
    try:
        return from_json(_serialize_json(value))
    except TypeError, ValueError:
        return None


def convert_array_to_list(value: Any) -> Any:
    """Convert a NumPy value for serialization. Other objects are rejected, because their `repr` may hold secrets."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not serializable; return a string, JSON data or a pydantic model")


def _serialize_content(value: Any) -> str:
    return value if type(value) is str else _serialize_json(value).decode()


def _serialize_json(value: Any) -> bytes:
    try:
        return to_json(value, by_alias=True, inf_nan_mode="strings", fallback=convert_array_to_list)
    except ValueError:  # A file name from `os.listdir` may hold lone surrogates, which UTF-8 cannot encode.
        data = to_jsonable_python(value, by_alias=True, inf_nan_mode="strings", fallback=convert_array_to_list)
        return replace_lone_surrogates(json.dumps(data, ensure_ascii=False, separators=(",", ":"))).encode()
