from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import LocalEmbedder, Section, default_embedder
from rag_tools.documents.chunking import Chunker
from rag_tools.documents.document import join_chunks

fragments = st.sampled_from(
    [
        "A plain sentence ends here. ",
        "word ",
        "\n",
        "\n\n",
        "请先给电池充电。",
        "배터리",
        "x" * 150,
        "!?",
        "é",
        " " * 90,
    ]
) | st.text(max_size=20)
texts = st.lists(st.tuples(fragments, st.integers(1, 40)), max_size=8).map(
    lambda runs: "".join(fragment * count for fragment, count in runs)
)


def split_text(text, title=""):
    return Chunker(default_embedder()).split_sections([Section(text)], title)


@given(texts, texts, texts)
def test_chunks_cover_text_once_and_fit_token_limit(text, title, heading):
    chunker = Chunker(default_embedder())
    chunks = chunker.split_sections([Section(text, 3, heading)], title)
    assert "".join("".join(chunk.text for chunk in chunks).split()) == "".join(text.split())
    for chunk in chunks:
        assert chunk.text.rstrip() == chunk.text == text[chunk.start : chunk.start + len(chunk.text)] != ""
        assert (chunk.page, chunk.heading) == (3, heading)
        assert default_embedder().count_tokens(chunker.build_embedding_input(title, chunk)) <= 254


@pytest.mark.parametrize("limit", [16, 64, 256])
@pytest.mark.parametrize("text", ["Shops open at nine. " * 99, "请先给电池充电" * 200, "a1-" * 900], ids=range(3))
def test_chunks_fit_an_embedder_that_has_no_tokenizer(text, limit):
    chunker, title = Chunker(SimpleNamespace(max_tokens=limit)), "A long title " * 9
    max_token_count = max(
        default_embedder().count_tokens(chunker.build_embedding_input(title, chunk))
        for chunk in chunker.split_sections([Section(text)], title)
    )
    assert max_token_count + 2 <= limit


def test_chunks_end_at_sentences_not_at_initials_or_line_wraps():
    chunks = split_text("Water with E. coli in it, e.g. from a well, must be\nboiled first. " * 60)
    assert len(chunks) > 3
    assert all(chunk.text.startswith("Water") and chunk.text.endswith("first.") for chunk in chunks)


def test_table_rows_are_not_split():
    rows = [f"Item: Tent no. {number} | Note: Light. Packs small | Price: {number}.50" for number in range(80)]
    assert [row for chunk in split_text("\n".join(rows)) for row in chunk.text.split("\n")] == rows


def test_edit_changes_only_nearby_chunks():
    paragraphs = [f"Paragraph {number}. " + "It says something. " * (15 + number % 20) for number in range(60)]
    before = {chunk.text for chunk in split_text("\n\n".join(paragraphs))}
    paragraphs[5] += "And one thing more."
    assert 1 <= len({chunk.text for chunk in split_text("\n\n".join(paragraphs))} - before) <= 3


@pytest.mark.parametrize("unit", ["x", "word ", "电", ". "])
def test_tokenization_cost_is_linear_in_text_length(unit):
    text_lengths = []

    def count_tokens(text):
        text_lengths.append(len(text))
        return default_embedder().count_tokens(text)

    text = unit * 50_000
    Chunker(SimpleNamespace(max_tokens=256, count_tokens=count_tokens)).split_sections([Section(text)])
    assert sum(text_lengths) < 10 * len(text)


def test_chunk_is_embedded_with_its_title_and_heading():
    chunker = Chunker(default_embedder())
    (chunk,) = chunker.split_sections([Section("27 days a year.", heading="Leave")], "Handbook")
    assert chunker.build_embedding_input("Handbook", chunk) == "Handbook Leave 27 days year"
    whole_text_chunker = Chunker(LocalEmbedder(pooling="cls"))
    assert whole_text_chunker.build_embedding_input("Handbook", chunk) == "Handbook > Leave\n27 days a year."


def test_chunks_reserve_tokens_for_document_prefix():
    prefix = "Represent this passage of the staff handbook so that questions about it can find it later on: "
    embedder = LocalEmbedder(document_prefix=prefix)
    chunks = Chunker(embedder).split_sections([Section("请先给电池充电" * 200)])
    assert max(embedder.count_tokens(prefix + chunk.text) for chunk in chunks) <= 254


SENTENCE = "The agent checks each of its settings before it opens a port. "
STRUCTURES = [
    "Set these:\n\n```yaml\nserver:\n  port: 8080\n\n# Where the logs go\nlogging:\n  level: info\n```",
    "For example::\n\n    import agent\n\n    # Start it. Then wait.\n    agent.start()",
    "Then restart.\n\n.. code:: sh\n\n    agent stop\n\n    agent start",
    "The steps are:\n\n1. Stop the agent. Wait.\n\n2. Edit the file. Save it.\n   Check it.\n\n3. Start the agent.",
    "The limits follow.\n\nPlan: Free | Seats: 1\nPlan: Team | Seats: 10\nPlan: Business | Seats: 100",
]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_code_lists_and_tables_stay_whole_with_their_lead_in(structure):
    for sentence_count in range(8, 17):
        chunks = split_text(f"{SENTENCE * sentence_count}\n\n{structure}\n\n{SENTENCE * 12}")
        assert any(structure in chunk.text for chunk in chunks), sentence_count


def test_long_code_block_is_cut_at_lines_and_keeps_indentation():
    lines = [f"    step_{number}()  # First this. Then that" for number in range(90)]
    chunks = split_text("Run:\n\n```python\n" + "\n".join(lines) + "\n```")
    assert [line for chunk in chunks for line in chunk.text.split("\n") if "step" in line] == lines
    assert [chunk.continues_block for chunk in chunks] == [False] + [True] * (len(chunks) - 1)


def test_source_chunks_have_qualified_headings_and_lines():
    text = "import os\n\n\nclass Cart:\n    limit = 9\n\n    def total(self):\n        return 1\n"
    chunks = Chunker(default_embedder()).split_sections([Section(text, line_numbers=range(1, 10), language="py")])
    assert [(chunk.heading, chunk.start_line, chunk.end_line) for chunk in chunks] == [
        ("", 1, 1),
        ("Cart", 4, 5),
        ("Cart.total", 7, 8),
    ]


@given(st.lists(texts.map(str.strip).filter(bool), max_size=3), st.sampled_from(["", "py"]), st.integers(100, 2000))
def test_joined_chunks_equal_the_text(section_texts, language, chunk_size):
    chunker = Chunker(SimpleNamespace(max_tokens=256), chunk_size=chunk_size)
    chunks = chunker.split_sections([Section(text, language=language) for text in section_texts])
    assert join_chunks(chunks) == "\n\n".join(section_texts)
    assert all(len(chunk.text) <= chunk_size * 5 // 4 for chunk in chunks)
