import pytest

from rag_tools.documents.readers import parse_markdown


def test_yaml_front_matter_gives_json_values():
    source = "title: 'Leave: rules'\ndraft: False\nyear: 2024\ncode: 007\nland: NO\nday: 2024-03-01\ntags: [a, '1']\nx:"
    file_text = parse_markdown(f"---\n{source}\n---\nBody")

    assert file_text.front_matter == {
        "title": "Leave: rules",
        "draft": False,
        "year": 2024,
        "code": "007",
        "land": "NO",
        "day": "2024-03-01",
        "tags": ["a", "1"],
        "x": None,
    }
    assert (file_text.title, file_text.metadata, file_text.warning) == ("Leave: rules", {}, "")


def test_toml_front_matter_gives_json_values(read_content):
    file_text = read_content("a.md", '+++\ndate = 2024-03-01\ntags = ["a"]\nrank = inf\n+++\nBody')

    assert file_text.front_matter == {"date": "2024-03-01", "tags": ["a"], "rank": "inf"}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a: 1\ntitle: Leave: rules", "not valid YAML at line 3"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &a0 x\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)), "over the limit"),
    ],
)
def test_invalid_front_matter_is_reported_and_kept_as_text(source, cause):
    file_text = parse_markdown(f"---\n{source}\n---\nBody")

    assert cause in file_text.warning
    assert file_text.front_matter == {}
    assert file_text.sections[0].text == f"{source}\n\nBody"
