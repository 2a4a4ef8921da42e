import pytest

from rag_tools import LocalEmbedder, default_embedder
from rag_tools.embeddings.condensing import append_new_keywords


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The pump's limit is $20, or 5%, and it must not overheat.", "pump limit $ 20 5 % not overheat"),
        ("Pump A feeds pump B, and pump C feeds the tank.", "Pump feeds pump B C feeds tank"),
        ("Do not smoke, not run, not jump: $1, $1, $1.", "not smoke not run not jump $ 1 $ 1 $ 1"),
        ("What the WHO said to IT", "WHO said IT"),
        ("नमस्ते, दुनिया", "नमस्ते दुनिया"),
        ("It is, as it was.", "It is, as it was."),
        ("", ""),
        ("for item in items:\n    print(item)", "for item in items:\n    print(item)"),
        ("```\nretries = 0\n```", "```\nretries = 0\n```"),
    ],
)
def test_document_keeps_content_words_or_else_all_text(text, expected):
    assert default_embedder().condense_document(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("When is the pump serviced?", "When pump serviced"),
        ("Pump, or valve ?", "Pump, valve"),
        ("?", "?"),
        ("is it", "is it"),
        ("the US", "US"),
    ],
)
def test_query_keeps_question_words_and_inner_punctuation(text, expected):
    assert default_embedder().condense_query(text) == expected


def test_embedder_other_than_the_default_gets_the_whole_text():
    embedder, text = LocalEmbedder(pooling="cls"), "The pump is off."
    assert [embedder.condense_document(text), embedder.condense_query(text)] == [text, text]


def test_condensed_token_spans_refer_to_the_original_query():
    query = "What is the weather in Oslo?"
    _, spans = default_embedder().embed_tokens(query, condense=True)
    assert list(dict.fromkeys(query[start:end] for start, end in spans if end)) == ["What", "weather", "Oslo?"]


@pytest.mark.parametrize(
    ("details", "expected_suffix"),
    [
        ("user id: The ID of the user to get. unit: Celsius, or the unit Kelvin", " id unit Celsius Kelvin"),
        (" from: to: state: on off", " from: to: state: on off"),
        ("", ""),
    ],
)
def test_long_details_are_reduced_to_new_keywords(details, expected_suffix):
    assert append_new_keywords("Get a user.", details) == "Get a user." + expected_suffix
