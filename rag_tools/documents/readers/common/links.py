"""Keeps the URLs of links. They are written at the end of the line, so that a sentence can still be quoted whole."""

import re

LINK_START = "\ufdd6"
_MAX_URL_CHARACTERS = 2000
# An absolute URL, or a relative one to a file that is not a web page. Other relative URLs are site navigation.
_USEFUL_URL_PATTERN = re.compile(
    r"(?:https?://|ftps?://|mailto:|tel:|//).+|[^:#?]+\.(?!html?$|php$|aspx?$|xhtml$)[a-z]{2,4}", re.IGNORECASE
)
_URL_ESCAPE_PATTERN = re.compile(r"[\x00-\x20\ufdd0-\ufdef\ufffe\uffff|]")
_LINK_PATTERN = re.compile("(?:\ufdd6([^\ufdd6\ufdd7]*))?\ufdd7([^\ufdd6-\ufdd8]*)\ufdd8")
_MARKER_PATTERN = re.compile("\ufdd7[^\ufdd6-\ufdd8]*\ufdd8|[\ufdd6-\ufdd8]")
_SCHEME_PATTERN = re.compile(r"^(?:\w+:)?/*(?:www\.)?|/$")


def format_link_end(url: str) -> str:
    """Return the marker that follows a link's text, or "" if `url` is of no use to a reader."""
    url = url.strip()
    if len(url) > _MAX_URL_CHARACTERS or not _USEFUL_URL_PATTERN.fullmatch(url):
        return ""
    return "\ufdd7" + _URL_ESCAPE_PATTERN.sub(lambda match: f"%{ord(match[0]):02X}", url) + "\ufdd8"


def mark_link(text: str, url: str) -> str:
    """Wrap `text` in the markers of a link to `url`."""
    end_marker = format_link_end(url)
    return f"{LINK_START}{text}{end_marker}" if end_marker and text.strip() else text


def remove_links(text: str) -> str:
    """Remove the link markers and URLs from `text`."""
    return text if text.isascii() else _MARKER_PATTERN.sub("", text)


def render_links(text: str) -> str:
    """Replace the link markers in `text`: "Use this form today. [this form](https://example.com/form)"."""
    if "\ufdd7" not in text and LINK_START not in text:
        return text
    return "\n".join(map(_render_line, text.split("\n")))


def _render_line(line: str) -> str:
    label_by_url: dict[str, str] = {}
    previous_end = 0
    for match in _LINK_PATTERN.finditer(line):
        label, url = match[1] or "", match[2]
        if url not in label_by_url:
            label_by_url[url] = label
        elif match.start() == previous_end:  # Editors split one link into several runs.
            label_by_url[url] += label
        previous_end = match.end()
    text = remove_links(line)
    links = {url: label.strip() for url, label in label_by_url.items() if _SCHEME_PATTERN.sub("", url) not in label}
    if len(links) == 1 and text.rstrip().endswith(tuple(links.values())):
        return f"{text.rstrip()} ({next(iter(links))})"
    return " ".join([text, *(f"[{label}]({url})" for url, label in links.items())])
