"""Writes Office Math (OMML) and MathML equations in linear notation, such as (a+b)/2 and x^2."""

from collections.abc import Iterable

from lxml import etree

from rag_tools.documents.readers.common.formatting import parenthesize_operand
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name


def linearize_omml(element: etree._Element) -> str:
    """Return the text of an OMML element."""
    name = get_local_name(element)

    def get_argument(tag: str) -> str:
        return "".join(map(linearize_omml, element.iterchildren(f"{{*}}{tag}")))

    def get_property(tag: str, default: str) -> str:
        setting = element.find(f"{{*}}{name}Pr/{{*}}{tag}")
        return default if setting is None else get_attribute(setting, "val")

    match name:
        case "t":
            return element.text or ""
        case "f" if get_property("type", "") == "noBar":
            return f"{get_argument('num')}; {get_argument('den')}"
        case "f":
            return _format_fraction(get_argument("num"), get_argument("den"))
        case "sSup" | "sSub" | "sSubSup":
            return _format_scripts(get_argument("e"), get_argument("sub"), get_argument("sup"))
        case "sPre":
            return _format_scripts("", get_argument("sub"), get_argument("sup")) + get_argument("e")
        case "limLow":
            return _format_scripts(get_argument("e"), get_argument("lim"), "")
        case "limUpp":
            return _format_scripts(get_argument("e"), "", get_argument("lim"))
        case "rad":
            return _format_root(get_argument("e"), get_argument("deg"))
        case "nary":
            operator = _format_scripts(get_property("chr", "∫"), get_argument("sub"), get_argument("sup"))
            return operator + get_argument("e")
        case "func":
            return f" {get_argument('fName').strip()} {get_argument('e')}"
        case "acc":
            return parenthesize_operand(get_argument("e")) + get_property("chr", "\u0302")
        case "bar":
            return parenthesize_operand(get_argument("e")) + (
                "\u0305" if get_property("pos", "") == "top" else "\u0332"
            )
        case "d":
            operands = (linearize_omml(child).strip() for child in element.iterchildren("{*}e"))
            return (
                get_property("begChr", "(") + get_property("sepChr", "|").join(operands) + get_property("endChr", ")")
            )
        case "m" | "eqArr" | "mr":
            items = map(linearize_omml, element.iterchildren("{*}mr", "{*}e"))
            return (", " if name == "mr" else "; ").join(items)
        case _:
            return _join_terms(map(linearize_omml, element))


def linearize_mathml(element: etree._Element) -> str:
    """Return the text of a MathML element."""
    name = get_local_name(element).rpartition(":")[2]
    if name in ("annotation", "annotation-xml", "mphantom"):
        return ""
    operands = [linearize_mathml(child) + (child.tail or "").strip() for child in element]
    match name, operands:
        case "mfrac", [numerator, denominator]:
            return _format_fraction(numerator, denominator)
        case "msup" | "mover", [base, superscript]:
            return _format_scripts(base, "", superscript)
        case "msub" | "munder", [base, subscript]:
            return _format_scripts(base, subscript, "")
        case "msubsup" | "munderover", [base, subscript, superscript]:
            return _format_scripts(base, subscript, superscript)
        case "mroot", [radicand, degree]:
            return _format_root(radicand, degree)
        case "msqrt", _:
            return _format_root(_join_terms(operands), "")
        case "mfenced", _:
            return element.get("open", "(") + ", ".join(operands) + element.get("close", ")")
        case "mtable", _:
            return "; ".join(operands)
        case "mtr" | "mmultiscripts", _:
            return ", ".join(operands)
        case "mtext" | "mspace", []:
            return element.text or " "
        case _:
            return (element.text or "").strip() + _join_terms(operands)


def _join_terms(terms: Iterable[str]) -> str:
    return "".join(terms).replace("  ", " ")


# The spaces around a compound term keep it apart from an adjacent digit: 3½ is "3 1/2", not "31/2".
def _format_fraction(numerator: str, denominator: str) -> str:
    return f" {parenthesize_operand(numerator.strip())}/{parenthesize_operand(denominator.strip())} "


def _format_scripts(base: str, subscript: str, superscript: str) -> str:
    scripts = (("_", subscript.strip()), ("^", superscript.strip()))
    suffix = "".join(operator + parenthesize_operand(script) for operator, script in scripts if script)
    return f"{parenthesize_operand(base.strip())}{suffix} "


def _format_root(radicand: str, degree: str) -> str:
    radicand, degree = radicand.strip(), degree.strip()
    return f" ({radicand})^(1/{parenthesize_operand(degree)}) " if degree else f"√({radicand})"
