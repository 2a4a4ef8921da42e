"""Writes HTML fragments. Readers whose library returns a document tree convert it to HTML, and share its reader."""

from html import escape


def wrap_element(tag: str, content: str, **attributes: object) -> str:
    """Return the element `tag` around the HTML `content`. Attributes that are None are left out."""
    attribute_text = "".join(
        f' {name}="{escape(str(value))}"' for name, value in attributes.items() if value is not None
    )
    return f"<{tag}{attribute_text}>{content}</{tag}>"


def format_run(text: str, *, is_struck: bool = False, script_tag: str = "") -> str:
    """Return `text` as HTML. `script_tag` is "sup", "sub" or ""."""
    markup = escape(text, quote=False).replace("\n", "<br>").replace("\v", "<br>")
    markup = wrap_element(script_tag, markup) if script_tag else markup
    return wrap_element("s", markup) if is_struck else markup
