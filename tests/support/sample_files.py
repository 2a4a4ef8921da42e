"""Writes test files that no installed library can: PDF, EPUB, Outlook messages, and Office files with custom XML."""

import struct
import zipfile
import zlib
from dataclasses import dataclass

SCAN = "a full-page image"
LAYER = "3 0 R"  # The optional content group that a page's content can refer to as /L.


@dataclass(frozen=True)
class Line:
    text: str
    size: int = 11
    bold: bool = False
    space_above: int = 0


def write_pdf(path, pages, bookmarks=(), fields=(), annotations=(), catalog=""):
    """Write a PDF. A page is a list of texts, `Line`s, `SCAN`s and raw content stream bytes.

    `bookmarks` holds (title, page index) pairs and `fields` (name, value) pairs. Each of `annotations` is the rest of
    an annotation dictionary after /Subtype. Fields and annotations go on the first page. `catalog` has further entries
    for the document catalog.
    """
    objects = ["", "", "<< /Type /OCG /Name (Layer) >>"]

    def add_object(body):
        objects.append(body)
        return f"{len(objects)} 0 R"

    def add_stream(content, entries=""):
        return add_object(f"<< {entries} /Length {len(content)} >>\nstream\n{content}\nendstream")

    regular, bold = (
        add_object(f"<< /Type /Font /Subtype /Type1 /BaseFont /{name} /Encoding /WinAnsiEncoding >>")
        for name in ("Helvetica", "Helvetica-Bold")
    )
    image = add_stream("x", "/Subtype /Image /Width 1 /Height 1 /ColorSpace /DeviceGray /BitsPerComponent 8")
    widgets = " ".join(
        add_object(f"<< /Type /Annot /Subtype /Widget /FT /Tx /Rect [0 0 90 20] /T ({name}) /V ({value}) >>")
        for name, value in fields
    )
    annotation_ids = f"{widgets} " + " ".join(
        add_object(f"<< /Type /Annot /Rect [0 0 20 20] /Subtype {entries} >>") for entries in annotations
    )
    page_refs = [
        add_object(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents {add_stream(_build_content(lines))} "
            f"/Resources << /Font << /R {regular} /B {bold} >> /XObject << /I {image} >> "
            f"/Properties << /L {LAYER} >> >> "
            f"/Annots [{'' if index else annotation_ids}] >>"
        )
        for index, lines in enumerate(pages)
    ]
    next_bookmark = ""
    for title, index in reversed(bookmarks):
        next_bookmark = add_object(
            f"<< /Title ({title}) /Dest [{page_refs[index]} /Fit] {next_bookmark and f'/Next {next_bookmark}'} >>"
        )
    outlines = f"/Outlines << /First {next_bookmark} >>" if bookmarks else ""
    form = f"/AcroForm << /Fields [{widgets}] >>" if fields else ""
    objects[0] = f"<< /Type /Catalog /Pages 2 0 R {outlines} {form} {catalog} >>"
    objects[1] = f"<< /Type /Pages /Count {len(page_refs)} /Kids [{' '.join(page_refs)}] >>"

    body = bytearray(b"%PDF-1.7\n")
    xref_table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        xref_table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n".encode("cp1252")
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    path.write_bytes(body + (xref_table + trailer).encode())
    return path


def draw_text(text, x, y, *, size=10, bold=False):
    """Return the content stream bytes that draw `text` at a point, with y measured from the top of the page."""
    return f"BT /{'B' if bold else 'R'} {size} Tf {x} {842 - y} Td ({text}) Tj ET".encode()


def write_pdf_bomb(path):
    """Write a small PDF whose page decompresses to 100 MB of drawing commands."""
    content = zlib.compress(b"0 0 m 1 1 l S\n" * 7_000_000)
    path.write_bytes(
        b"%%PDF-1.7\n1 0 obj << /Type /Catalog /Pages 2 0 R >> endobj\n"
        b"2 0 obj << /Type /Pages /Count 1 /Kids [3 0 R] >> endobj\n"
        b"3 0 obj << /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents 4 0 R >> endobj\n"
        b"4 0 obj << /Filter /FlateDecode /Length %d >>\nstream\n%b\nendstream endobj\n"
        b"trailer << /Root 1 0 R >>\n" % (len(content), content)
    )
    return path


def _build_content(lines):
    commands = []
    height = 800
    for line in lines:
        if isinstance(line, bytes):
            commands.append(line.decode())
            continue
        if line is SCAN:
            commands.append("q 595 0 0 842 0 0 cm /I Do Q")
            continue
        line = Line(line) if isinstance(line, str) else line
        height -= line.size + 3 + line.space_above
        commands.append(f"BT /{'B' if line.bold else 'R'} {line.size} Tf 50 {height} Td ({line.text}) Tj ET")
    return "\n".join(commands)


def write_epub(path, chapters, title="A book"):
    """Write an EPUB. `chapters` maps file names to XHTML bodies, in reading order."""
    items = "".join(
        f'<item id="c{index}" href="{name.replace(" ", "%20")}" media-type="application/xhtml+xml"/>'
        for index, name in enumerate(chapters)
    )
    spine = "".join(f'<itemref idref="c{index}"/>' for index in range(len(chapters)))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("mimetype", "application/epub+zip")
        book.writestr(
            "META-INF/container.xml",
            '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
            '<rootfiles><rootfile full-path="text/book.opf"/></rootfiles></container>',
        )
        book.writestr(
            "text/book.opf",
            '<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/">'
            f"<metadata><dc:title>{title}</dc:title></metadata><manifest>{items}</manifest><spine>{spine}</spine>"
            "</package>",
        )
        for name in sorted(chapters):
            book.writestr(
                f"text/{name}",
                '<?xml version="1.0" encoding="utf-8"?><html xmlns="http://www.w3.org/1999/xhtml">'
                f'<head><title/><script src="a.js"/></head><body>{chapters[name]}</body></html>',
            )
    return path


def replace_parts(path, changes):
    """Rewrite a zip file. `changes` maps a part to new content, a function of its text, or None to delete it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for name, change in changes.items():
        parts[name] = change(parts[name].decode()) if callable(change) else change
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            if content is not None:
                archive.writestr(name, content)
    return path


def build_msg_storage(properties, header_size=32, **children):
    """Return the entries of an Outlook storage. `properties` maps MAPI property ids to text or bytes."""
    entries = {"__properties_version1.0": bytes(header_size)}
    for property_id, value in properties.items():
        property_type, data = (0x1F, value.encode("utf-16-le")) if isinstance(value, str) else (0x102, value)
        entries["__properties_version1.0"] += struct.pack("<HHIQ", property_type, property_id, 6, len(data))
        entries[f"__substg1.0_{property_id:04X}{property_type:04X}"] = data
    return entries | children


def build_ole_file(entries):
    """Return an OLE compound file. `entries` maps names to streams of under 4,096 bytes, or to nested entries."""
    end_of_chain, no_entry = 0xFFFFFFFE, 0xFFFFFFFF
    nodes, mini_stream, mini_table = [], bytearray(), []

    def add_node(name, content):
        node = {"name": name, "type": 1, "sibling": no_entry, "child": no_entry, "start": end_of_chain, "size": 0}
        nodes.append(node)
        index = len(nodes) - 1
        if isinstance(content, dict):
            for child_index in [add_node(*entry) for entry in content.items()]:
                nodes[child_index]["sibling"], node["child"] = node["child"], child_index
        else:
            node.update(type=2, start=len(mini_table), size=len(content))
            mini_stream.extend(content + bytes(-len(content) % 64 if content else 64))
            mini_table.extend([*range(len(mini_table) + 1, len(mini_stream) // 64), end_of_chain])
        return index

    add_node("Root Entry", entries)
    nodes[0].update(type=5, start=1, size=len(mini_stream))
    directory = b"".join(
        struct.pack(
            "<64sHBB3I36xIQ",
            node["name"].encode("utf-16-le"),
            2 * len(node["name"]) + 2,
            node["type"],
            1,
            no_entry,
            node["sibling"],
            node["child"],
            node["start"],
            node["size"],
        )
        for node in nodes
    )
    table, starts, body = [0xFFFFFFFD], [], b""
    for data in (mini_stream, struct.pack(f"<{len(mini_table)}I", *mini_table), directory):
        starts.append(len(table))
        body += data + bytes(-len(data) % 512)
        table += [*range(len(table) + 1, len(body) // 512 + 1), end_of_chain]
    header = struct.pack(
        "<8s16x5H10x4I2I2II",
        bytes.fromhex("d0cf11e0a1b11ae1"),
        62,
        3,
        0xFFFE,
        9,
        6,
        1,
        starts[2],
        0,
        4096,
        starts[1],
        starts[2] - starts[1],
        end_of_chain,
        0,
        0,
    )
    return header.ljust(512, b"\xff") + struct.pack(f"<{len(table)}I", *table).ljust(512, b"\xff") + body
