"""Small elements that several pages use. Untrusted text must never be passed to `props`, which parses its argument."""

from collections.abc import Callable
from itertools import dropwhile

from nicegui import ui

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.tools.passage import Passage
from rag_tools.web.safe_html import render_markdown


def add_text(text: str = "", classes: str = "") -> ui.label:
    return ui.label(replace_lone_surrogates(text)).classes(classes)


def add_heading(text: str, level: int = 1) -> ui.label:
    return add_text(text, f"heading-{level}").props(f"role=heading aria-level={level}")


def add_container(classes: str, tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def add_button(label: str, on_click: Callable[[], object], *, is_primary: bool = False) -> ui.button:
    button = ui.button(label, on_click=on_click, color="primary" if is_primary else None)
    return button.props("no-caps unelevated" if is_primary else "no-caps flat").classes("text-button")


def add_icon_button(icon: str, label: str, on_click: Callable[[], object]) -> ui.button:
    button = ui.button(icon=icon, on_click=on_click, color=None).props("flat round dense")
    button.props["aria-label"] = button.props["title"] = replace_lone_surrogates(label)
    return button


def add_passage_text(passage: Passage) -> ui.element:
    """Show a passage of a Markdown file rendered, and any other as plain text."""
    paragraphs, headings = passage.text.split("\n\n"), passage.heading.split(" > ")
    # The citation above the text already shows the headings.
    text = "\n\n".join(dropwhile(headings.__contains__, paragraphs)) or passage.text
    if passage.source.lower().endswith((".md", ".markdown")):
        return ui.html(render_markdown(text)).classes("markdown")
    return add_text(text, "plain-text")


async def confirm_deletion(question: str) -> bool:
    with ui.context.client.content, ui.dialog() as dialog, ui.card().classes("confirmation"):
        add_text(question)
        with add_container("actions"):
            add_button("Cancel", lambda: dialog.submit(False)).props("autofocus")
            add_button("Delete", lambda: dialog.submit(True), is_primary=True).props("color=negative")
    dialog.on("hide", dialog.delete)
    return await dialog is True
