"""Estimates token counts without a tokenizer."""

import re

# In common vocabularies, each match costs at most about one token.
_TOKEN_PATTERN = re.compile(r"[A-Z]?[a-z]{1,2}|[!-~\n가-힣]")


def estimate_tokens(text: str) -> int:
    """Return a count that, for real text, exceeds the token count of common tokenizers."""
    non_ascii_bytes = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return len(_TOKEN_PATTERN.findall(text)) + (2 * non_ascii_bytes + 2) // 3
