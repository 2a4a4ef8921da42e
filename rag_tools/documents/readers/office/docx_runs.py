"""Rewrites the runs of a Word part so that their text elements hold what Word displays."""

import re
from collections.abc import Iterator

from lxml import etree

from rag_tools.documents.readers.common.equations import linearize_omml
from rag_tools.documents.readers.common.formatting import Formatting, mark_run
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.docx_styles import (
    RUN_PROPERTY_TAGS,
    RunProperties,
    Stylesheet,
    parse_run_properties,
)
from rag_tools.documents.readers.office.drawings import remove_hidden_shapes
from rag_tools.documents.readers.office.package import FALSE_VALUES

# Tracked deletions, earlier formatting, phonetic guides and tab stop definitions.
_UNDISPLAYED_TAGS = ("{*}del", "{*}moveFrom", "{*}rPrChange", "{*}pPrChange", "{*}rt", "{*}tabs")
_SCRIPT_BY_ALIGNMENT = {"superscript": Formatting.SUPERSCRIPT, "subscript": Formatting.SUBSCRIPT}
_HIDDEN_VML_STYLE_PATTERN = re.compile(r"visibility\s*:\s*hidden")
# The Symbol font has its own encoding. Without this, "5 μg" would be read as "5 g".
_CHARACTER_BY_SYMBOL_CODE = {
    **dict(enumerate("ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", 0x41)),
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", 0x61)),
    **dict(enumerate("′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…", 0xA2)),
    **{code: chr(code) for code in b" !#%&()+,./0123456789:;<=>?[]"},
    0x2D: "−",
    0xD6: "√",
    0xD7: "⋅",
}


def normalize_runs(root: etree._Element, stylesheet: Stylesheet) -> None:
    """Remove hidden content from `root`, mark formatted text, and replace symbols and equations with text."""
    etree.strip_elements(remove_hidden_shapes(root), *_UNDISPLAYED_TAGS, with_tail=False)
    for element in list(root.iter("{urn:schemas-microsoft-com:vml}*", "{*}sym")):
        if get_local_name(element) == "sym" and get_attribute(element, "font") == "Symbol":
            code = int(get_attribute(element, "char") or "0", 16) & 0xFF
            _replace_with_text(element, _CHARACTER_BY_SYMBOL_CODE.get(code, ""))
        elif _HIDDEN_VML_STYLE_PATTERN.search(element.get("style", "")):
            element.clear()
    for run in dict.fromkeys(_find_formatted_runs(root, stylesheet)):
        _apply_run_properties(run, _resolve_run_properties(run, stylesheet))
    for equation in list(root.iter("{*}oMath")):
        _replace_with_text(equation, linearize_omml(equation))


def _replace_with_text(element: etree._Element, text: str) -> None:
    element.clear()
    element.tag, element.text = "t", text


def _find_formatted_runs(root: etree._Element, stylesheet: Stylesheet) -> Iterator[etree._Element]:
    """Yield the runs that may have relevant properties. Searching for those is faster than inspecting every run."""
    if stylesheet.get_style(None).run_properties:
        yield from root.iter("{*}r")
    for setting in root.iter("{*}rStyle", "{*}pStyle", "{*}tblStyle", *RUN_PROPERTY_TAGS):
        is_style = get_local_name(setting).endswith("Style")
        if is_style and not stylesheet.get_style(get_attribute(setting, "val")).run_properties:
            continue
        # The grandparent is the run, paragraph or table that the setting applies to.
        if (properties := setting.getparent()) is not None and (owner := properties.getparent()) is not None:
            yield from owner.iter("{*}r")


def _resolve_run_properties(run: etree._Element, stylesheet: Stylesheet) -> RunProperties:
    """Combine the table, paragraph and character styles of `run` with its direct formatting, in that order."""
    table, paragraph = next(run.iterancestors("{*}tbl"), run), next(run.iterancestors("{*}p"), run)
    style_ids = (
        get_attribute(table.find("{*}tblPr/{*}tblStyle"), "val"),
        get_attribute(paragraph.find("{*}pPr/{*}pStyle"), "val") or None,
        get_attribute(run.find("{*}rPr/{*}rStyle"), "val"),
    )
    properties: RunProperties = {}
    for style_id in style_ids:
        properties |= stylesheet.get_style(style_id).run_properties
    return properties | parse_run_properties(run)


def _apply_run_properties(run: etree._Element, properties: RunProperties) -> None:
    def is_enabled(name: str) -> bool:
        return properties.get(name, "0") not in FALSE_VALUES

    if is_enabled("vanish"):
        run.clear()
        return
    script = _SCRIPT_BY_ALIGNMENT.get(properties.get("vertAlign", ""))
    for element in run.iterchildren("{*}t", "{*}noBreakHyphen"):
        text = (element.text or "") if get_local_name(element) == "t" else "-"
        _replace_with_text(
            element, mark_run(text, is_struck=is_enabled("strike") or is_enabled("dstrike"), script=script)
        )
