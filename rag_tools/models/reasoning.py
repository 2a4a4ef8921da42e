"""Separates an answer from the reasoning that some models write before it, in tags such as <think>."""

import re

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",
}
# Some chat templates put the opening tag in the prompt, so the response has only the closing tag, on its own line.
_UNOPENED_BLOCK_END_PATTERN = re.compile(r"^</think>$", re.MULTILINE)


class ReasoningSplitter:
    """Removes leading reasoning blocks from streamed text. A tag may be split across chunks."""

    def __init__(self) -> None:
        self._reasoning_parts: list[str] = []
        self._answer_parts: list[str] = []
        self._buffer = ""
        self._closing_tag = ""

    def add_chunk(self, chunk: str) -> str:
        """Consume `chunk`, and return the text that is now known to belong to the answer."""
        self._buffer += chunk
        if not self._answer_parts and not self._consume_reasoning():
            return ""
        return self.flush()

    def flush(self) -> str:
        """Return the buffered answer text. The text of a block that was never closed is reasoning."""
        text, self._buffer = self._buffer, ""
        if self._closing_tag:
            self._reasoning_parts.append(text)
            return ""
        self._answer_parts.append(text)
        return text

    def get_reasoning_and_answer(self) -> tuple[str, str]:
        """Return all the reasoning and the whole answer. Call `flush` first."""
        reasoning, answer = "".join(self._reasoning_parts), "".join(self._answer_parts)
        match = None if self._reasoning_parts else _UNOPENED_BLOCK_END_PATTERN.search(answer)
        if match and "<think>" not in answer[: match.start()]:
            reasoning, answer = answer[: match.start()], answer[match.end() :].lstrip()
        return reasoning.strip(), answer

    def _consume_reasoning(self) -> bool:
        """Move reasoning out of the buffer, and return whether the buffer now starts with the answer."""
        while True:
            if self._closing_tag:
                reasoning, tag, self._buffer = self._buffer.partition(self._closing_tag)
                if not tag:  # The end of the buffer may be the start of the closing tag.
                    split_index = -len(self._closing_tag)
                    reasoning, self._buffer = reasoning[:split_index], reasoning[split_index:]
                self._reasoning_parts.append(reasoning)
                if not tag:
                    return False
                self._closing_tag = ""
            text = self._buffer.lstrip()
            if self._reasoning_parts:
                self._buffer = text
            opening_tag = next((tag for tag in _CLOSING_TAGS if text.startswith(tag)), None)
            if opening_tag is None:
                return not any(tag.startswith(text) for tag in _CLOSING_TAGS)
            self._buffer, self._closing_tag = text.removeprefix(opening_tag), _CLOSING_TAGS[opening_tag]


def strip_reasoning(text: str) -> str:
    """Return the complete response `text` without its leading reasoning blocks."""
    splitter = ReasoningSplitter()
    splitter.add_chunk(text)
    splitter.flush()
    return splitter.get_reasoning_and_answer()[1]
