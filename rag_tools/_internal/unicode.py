"""Repairs strings that cannot be encoded as UTF-8."""


def replace_lone_surrogates(text: str) -> str:
    """Replace lone surrogates with "?". JSON can carry them, but tokenizers and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
