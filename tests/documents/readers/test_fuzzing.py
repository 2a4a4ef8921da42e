"""Mutated files must give text or a deliberate error, and never an exception from this project's own code."""

import io
import os
import random
import re
import traceback
import zipfile
from pathlib import Path

import docx
import pytest

from rag_tools.errors import ReadError
from tests.documents.readers.conftest import load_fixture
from tests.documents.readers.pdf.test_pdf_layout import PRICES, draw_table
from tests.documents.readers.test_mail import build_mail
from tests.support.sample_files import draw_text, write_pdf

ITERATION_COUNT = int(os.environ.get("RAG_TOOLS_FUZZ_ITERATIONS", "15"))
VALUES = [b"", b"0", b"-1", b"3", b"999999999", b"x", "²".encode(), "\ufdd7".encode(), b"true"]
TEXT_SAMPLES = {
    "a.md": "---\na: [1, {b: 2}]\n---\n# T\n<!-- c -->\n|a|b|\n|-|-|\n|1|2|\n\n<table><tr><td>1<td>2<tr><td>3</table>",
    "a.rst": "Title\n=====\n\n.. c\n\n=== ===\na   b\n=== ===\n1   2\n=== ===\n\n"
    ".. csv-table:: C\n  :header: a\n\n  1\n",
    "a.html": '<main><ol start="2" type="a"><li value="4"><a href="https://a.example">x<sup>2</sup></a></ol>'
    '<table><tr><th colspan="2">h<tr><td rowspan="2">1<td>2</table><pre>a\nb</pre></main><div class="menu"><a>1</a>',
    "a.xml": '<r a="1"><title>T</title><i n="2"><v>3</v></i><i><p>x <b>y</b></p><d>&lt;p&gt;z&lt;/p&gt;</d></i></r>',
}


def mutate_bytes(data, generator):
    """Replace some numbers or attribute values, or delete or repeat a short range."""
    for _ in range(generator.randint(1, 4)):
        matches = list(re.finditer(rb'(?<==")[^"]*(?=")|\d+', data))
        if matches and generator.random() < 0.7:
            match = generator.choice(matches)
            data = data[: match.start()] + generator.choice(VALUES) + data[match.end() :]
        else:
            start = generator.randrange(len(data) + 1)
            end = start + generator.randint(1, 20)
            data = data[:start] + data[start:end] * generator.choice([0, 2]) + data[end:]
    return data


def mutate_archive(data, generator):
    """Mutate the body of the main part, so that the file still opens."""
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name in ("content.xml", "word/document.xml"):
                head, tag, body = content.partition(b":body>")
                content = head + tag + mutate_bytes(body, generator)
            target.writestr(name, content)
    return buffer.getvalue()


def build_sample(name, tmp_path, generator):
    if name in TEXT_SAMPLES:
        return mutate_bytes(TEXT_SAMPLES[name].encode(), generator)
    if name == "a.eml":
        return mutate_bytes(bytes(build_mail(a_csv=b"a,b\n1,2", b_eml=bytes(build_mail()))), generator)
    if name == "a.pdf":
        texts = ["a-", "1", "some words here", "Total:", "*", "(b)"]
        scattered = [
            draw_text(
                generator.choice(texts),
                generator.randrange(400),
                generator.randrange(180, 280),
                size=generator.choice([0, 6, 10, 30]),
            )
            for _ in range(generator.randrange(30))
        ]
        pages = [
            [mutate_bytes(b"\n".join(draw_table(PRICES)), generator).decode("ascii", "ignore").encode(), *scattered]
        ] * 2
        return write_pdf(tmp_path / "source.pdf", pages).read_bytes()
    if name == "a.docx":
        document = docx.Document()
        document.add_paragraph("Clause", style="List Number")
        document.add_table(2, 2).cell(0, 0).text = "Cell"
        document.save(buffer := io.BytesIO())
        return mutate_archive(buffer.getvalue(), generator)
    return (mutate_bytes if name.endswith(".rtf") else mutate_archive)(load_fixture(name), generator)


@pytest.mark.parametrize(
    "name", [*TEXT_SAMPLES, "a.eml", "a.pdf", "a.docx", "lease.rtf", "lease.odt", "prices.ods", "plan.odp"]
)
def test_mutated_file_does_not_crash_reader(read_content, tmp_path, without_ocr, name):
    read_count = 0
    for seed in range(ITERATION_COUNT):
        try:
            file_text = read_content(name, build_sample(name, tmp_path, random.Random(seed)))
        except ReadError as error:
            if (cause := error.__cause__) is not None and type(cause).__module__ == "builtins":
                frame = traceback.extract_tb(cause.__traceback__)[-1]
                assert "rag_tools" not in Path(frame.filename).parts, f"seed {seed}: {cause!r} at {frame}"
            continue
        read_count += 1
        for section in file_text.sections:
            assert not re.search("[\ufdd0-\ufdef\ufffe]", section.text + section.heading), seed
            assert len(section.line_numbers) in (0, section.text.count("\n") + 1), seed
    assert read_count > 0
