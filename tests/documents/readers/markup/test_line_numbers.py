import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_tools.documents.readers import parse_markdown


def get_numbered_lines(file_text):
    return [
        (number, line)
        for section in file_text.sections
        for number, line in zip(section.line_numbers, section.text.split("\n"), strict=True)
        if line.strip()
    ]


@pytest.mark.parametrize(("name", "language"), [("a.txt", ""), ("a.py", "py"), ("a.TS", "ts")])
def test_text_keeps_indentation_and_line_numbers(read_content, name, language):
    file_text = read_content(name, "\r\n\r\n    first\r\n\r\n\tsecond\r\n")

    assert get_numbered_lines(file_text) == [(3, "    first"), (5, "\tsecond")]
    assert file_text.sections[0].language == language


def test_markdown_line_numbers_skip_comments_and_table_delimiters(read_content):
    source = (
        "---\na: 1\n---\n# Rates\n<!-- one\ntwo -->\nIntro\n\n|T|R|\n|-|-|\n| | |\n|x|4|\n\n```sh\n# no\n  ls\n```\n"
    )

    assert get_numbered_lines(read_content("a.md", source)) == [
        (2, "a: 1"),
        (4, "Rates"),
        (7, "Intro"),
        (9, "T | R"),
        (12, "T: x | R: 4"),
        (14, "```sh"),
        (15, "# no"),
        (16, "  ls"),
        (17, "```"),
    ]


def test_rst_line_numbers_skip_comments(read_content):
    source = "Title\n=====\n\n.. note to self\n   more\n\nBody\n"

    assert get_numbered_lines(read_content("a.rst", source)) == [(1, "Title"), (7, "Body")]


def test_line_numbers_survive_private_key_removal(read_content):
    source = f"a\n-----BEGIN PRIVATE KEY-----\n{'A' * 64}\n-----END PRIVATE KEY-----\nb"

    assert get_numbered_lines(read_content("a.txt", source)) == [(1, "a"), (5, "b")]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["", "@", "# @", "  @", "```", "<!--", "-->", "|@|b|", "|-|-|", "***", "- @", "||"])))
def test_every_markdown_line_has_its_source_line_number(templates):
    source = "\n".join(template.replace("@", f"line{number}.") for number, template in enumerate(templates, 1))

    for number, line in get_numbered_lines(parse_markdown(source)):
        assert line.count("line") != 1 or ": " in line or f"line{number}." in line
