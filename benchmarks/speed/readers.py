"""Times each file reader on small and large files, against LlamaIndex's reader for the same format."""

import csv
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import docx
import pptx
import xlsxwriter
from llama_index.core import SimpleDirectoryReader
from llama_index.core.readers.json import JSONReader
from llama_index.readers import file as llama

from benchmarks.speed.timing import Row, build_row, measure_median_latencies, read_lines
from rag_tools.documents.readers import read_file
from tests.support.sample_files import Line, write_epub, write_pdf

COLUMNS = ("Item", "Description", "Quantity", "Price")
# The name of each size, the number of articles per file, and the number of timed files.
SIZES = (("small", 3, 10), ("large", 400, 3))
MAX_SLIDES = 40  # More would take the peer minutes.


class Article(NamedTuple):
    title: str
    text: str

    def build_rows(self) -> list[tuple[str, str, int, float]]:
        """Return one row for every eight words."""
        words = self.text.split()
        return [
            (words[index], " ".join(words[index : index + 8]), index, index * 1.25) for index in range(0, len(words), 8)
        ]


def write_text(path: Path, articles: list[Article]) -> None:
    template = {
        ".txt": "{0}\n\n{1}\n\n",
        ".md": "## {0}\n\n{1}\n\n",
        ".rst": "{0}\n" + "=" * 300 + "\n\n{1}\n\n",
        ".html": "<section><h2>{0}</h2><p>{1}</p></section>",
    }[path.suffix]
    path.write_text("".join(template.format(*article) for article in articles), "utf-8")


def write_csv(path: Path, articles: list[Article]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *(cells for article in articles for cells in article.build_rows())])


def write_json(path: Path, articles: list[Article]) -> None:
    path.write_text(
        json.dumps([dict(zip(COLUMNS, cells, strict=True)) for article in articles for cells in article.build_rows()])
    )


def write_notebook(path: Path, articles: list[Article]) -> None:
    cells = [{"cell_type": "markdown", "metadata": {}, "source": f"## {title}\n\n{text}"} for title, text in articles]
    path.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))


def write_pdf_pages(path: Path, articles: list[Article]) -> None:
    write_pdf(
        path,
        [[Line(article.title[:50], 16), *(cells[1] for cells in article.build_rows()[:50])] for article in articles],
    )


def write_epub_chapters(path: Path, articles: list[Article]) -> None:
    write_epub(
        path, {f"{index}.xhtml": f"<h2>{title}</h2><p>{text}</p>" for index, (title, text) in enumerate(articles)}
    )


def write_docx(path: Path, articles: list[Article]) -> None:
    document = docx.Document()
    for title, text in articles:
        document.add_heading(title)
        for sentence in text.split(". "):
            document.add_paragraph(sentence)
    document.save(str(path))


def write_pptx(path: Path, articles: list[Article]) -> None:
    deck = pptx.Presentation()
    for title, text in articles:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, text.replace(". ", "\n")
    deck.save(str(path))


def write_xlsx(path: Path, articles: list[Article]) -> None:
    with xlsxwriter.Workbook(path, {"strings_to_urls": False}) as workbook:
        sheet = workbook.add_worksheet()
        for number, cells in enumerate([COLUMNS, *(cells for article in articles for cells in article.build_rows())]):
            sheet.write_row(number, 0, cells)


def read_as_plain_text(path: Path) -> object:
    """Read `path` as LlamaIndex reads a format for which it has no reader."""
    return SimpleDirectoryReader(input_files=[path]).load_data()


def get_formats() -> dict[str, tuple[Callable[[Path, list[Article]], None], Callable[[Path], object] | None]]:
    """Return the writer and the peer's reader by file extension."""
    # Two have no peer: LlamaIndex's EPUB reader needs AGPL and GPL packages, and its notebook reader needs nbconvert.
    return {
        "txt": (write_text, read_as_plain_text),
        "md": (write_text, lambda path: llama.MarkdownReader().load_data(str(path))),
        "rst": (write_text, read_as_plain_text),
        "html": (write_text, llama.HTMLTagReader().load_data),
        "csv": (write_csv, llama.PandasCSVReader().load_data),
        "json": (write_json, JSONReader().load_data),
        "ipynb": (write_notebook, None),
        "pdf": (write_pdf_pages, llama.PDFReader().load_data),
        "epub": (write_epub_chapters, None),
        "docx": (write_docx, llama.DocxReader().load_data),
        "pptx": (write_pptx, llama.PptxReader().load_data),
        "xlsx": (write_xlsx, llama.PandasExcelReader().load_data),
    }


def remove_special_characters(text: str) -> str:
    """Remove the characters that one of the formats would have to escape."""
    return "".join(
        character for character in " ".join(text.split()) if character.isascii() and character not in "<>&()\\="
    )


def load_articles(data: Path) -> list[Article]:
    abstracts = read_lines(data / "retrieval" / "scifact" / "docs.jsonl.gz")
    return [
        Article(remove_special_characters(article["title"]), remove_special_characters(article["text"]))
        for article in abstracts
    ]


def run(data: Path) -> Iterator[Row]:
    articles, generator = load_articles(data), random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        for extension, (write, peer) in get_formats().items():
            for size, article_count, file_count in SIZES:
                paths = [Path(directory, f"{size}{number}.{extension}") for number in range(file_count + 1)]
                for path in paths:
                    write(
                        path,
                        generator.sample(
                            articles, min(article_count, MAX_SLIDES) if extension == "pptx" else article_count
                        ),
                    )
                times = measure_median_latencies({"ours": read_file} | ({"LlamaIndex": peer} if peer else {}), paths)
                note = "the peer decodes it as UTF-8 and parses nothing" if peer is read_as_plain_text else ""
                yield build_row(
                    f"read a {size} .{extension} file ({paths[1].stat().st_size / 1000:,.0f} kB)", times, note=note
                )
