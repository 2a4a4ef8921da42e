"""Documents with a source and no id: an edit replaces, and a further split is kept."""

import random
from itertools import batched

import pytest
from langchain_core.documents import Document as LangChainDocument
from langchain_text_splitters import RecursiveCharacterTextSplitter

from rag_tools import Document, UsageError
from rag_tools.documents.origin import build_document
from rag_tools.knowledge.indexing.splits import stored_splits


def load(text, **metadata):
    return build_document(text, {"source": "/srv/policy.pdf", **metadata})


def search_texts(kb, where=None):
    return sorted(passage.text for passage in kb.search("anything", k=999, where=where))


def generate_text(seed, word_count=400):
    return " ".join(f"w{number}" for number in random.Random(seed).choices(range(300), k=word_count))


def split_text(text, add_start_index):
    splitter = RecursiveCharacterTextSplitter(chunk_size=200, chunk_overlap=80, add_start_index=add_start_index)
    splits = splitter.split_documents([LangChainDocument(text, metadata={"source": "notes.txt"})])
    return [build_document(split.page_content, split.metadata) for split in splits]


def test_edit_replaces_same_source_and_page(kb):
    kb.add([load("Refunds take 10 days.", page=1), load("Shipping is free.", page=2)])
    kb.add(load("Refunds take 30 days.", page=1))
    assert search_texts(kb) == ["Refunds take 30 days.", "Shipping is free."]
    (passage,) = kb.search("refunds", where={"source": "/srv/policy.pdf", "page": 1})
    assert (passage.source, passage.citation) == ("/srv/policy.pdf", "policy.pdf, page 1")


def test_documents_of_one_call_are_all_kept(sqlite_kb):
    documents = [load(f"Refunds take {days} days.") for days in range(300)]
    sqlite_kb.add(iter(documents))
    assert search_texts(sqlite_kb) == sorted(document.text for document in documents)


@pytest.mark.parametrize("add_start_index", [False, True])
@pytest.mark.parametrize("batch_size", [1, 4, 100])
def test_splits_added_in_batches_are_kept_and_replaced_after_edit(sqlite_kb, add_start_index, batch_size):
    original = generate_text(1)
    words = original.split()
    edited = " ".join([*words[:50], "an inserted sentence", *words[50:]])
    for text in (original, original, edited):
        splits = split_text(text, add_start_index)
        for batch in batched(splits, batch_size):
            sqlite_kb.add(batch)
        if text is edited and batch_size < len(splits) and not add_start_index:
            # Without positions, a split with moved boundaries looks like a continuation. Old splits may remain.
            assert set(search_texts(sqlite_kb)) >= {split.text for split in splits}
        else:
            assert search_texts(sqlite_kb) == sorted(split.text for split in splits)


@pytest.mark.parametrize("add_start_index", [False, True])
def test_truncated_file_loses_its_last_splits(sqlite_kb, add_start_index):
    splits = split_text(generate_text(2), add_start_index)
    sqlite_kb.add(splits)
    sqlite_kb.add(splits[:-3])
    assert search_texts(sqlite_kb) == sorted(split.text for split in splits[:-3])


def test_similar_splits_with_positions_are_kept_in_any_order(sqlite_kb):
    for row in (2, 0, 1):
        sqlite_kb.add(load(f"The plan costs {row} euros.", row=row))
    sqlite_kb.add(load("Discontinued.", row=1))
    assert search_texts(sqlite_kb) == ["Discontinued.", "The plan costs 0 euros.", "The plan costs 2 euros."]


def test_new_file_version_replaces_rewritten_and_removed_pages(sqlite_kb):
    sqlite_kb.add([load(generate_text(page, 20), page=page, total_pages=3) for page in range(3)])
    sqlite_kb.add(load("Entirely rewritten.", page=0, total_pages=1))
    assert search_texts(sqlite_kb) == ["Entirely rewritten."]


def test_tenants_with_same_file_name_do_not_replace_each_other(sqlite_kb):
    sqlite_kb.add(load("Refunds take 10 days.", tenant="acme", updated_at=1))
    sqlite_kb.add(load("Refunds take 20 days.", tenant="globex", updated_at=1))
    sqlite_kb.add(load("Refunds take 30 days.", tenant="acme", updated_at=2))
    assert search_texts(sqlite_kb) == ["Refunds take 20 days.", "Refunds take 30 days."]
    with pytest.raises(UsageError, match="where="):
        sqlite_kb.delete("/srv/policy.pdf")
    assert sqlite_kb.delete(where={"tenant": "acme"}) == sqlite_kb.delete("/srv/policy.pdf") == 1
    assert search_texts(sqlite_kb) == []


@pytest.mark.parametrize(
    ("stored_id", "metadata"),
    [
        ("policy.pdf, page 2 #8c76da0123ab", {"source": "/srv/policy.pdf", "page": 2}),
        ("policy.pdf#8c76da0123ab", {"file_name": "policy.pdf", "file_path": "/srv/policy.pdf", "page_label": "2"}),
    ],
)
def test_ids_generated_by_earlier_releases_are_cited_and_replaced(sqlite_kb, stored_id, metadata):
    sqlite_kb.add(Document(stored_id, "Refunds take 10 days.", metadata=metadata))
    assert sqlite_kb.search("refunds")[0].citation == "policy.pdf, page 2"
    sqlite_kb.add(build_document("Refunds take 30 days.", metadata))
    assert search_texts(sqlite_kb) == ["Refunds take 30 days."]


def test_documents_with_chosen_ids_are_not_replaced_by_source(sqlite_kb):
    for days in (10, 30):
        sqlite_kb.add(build_document(f"Refunds take {days} days.", {"source": "policy.pdf"}, id=f"v{days}"))
    assert len(search_texts(sqlite_kb)) == 2


def test_similar_later_splits_do_not_erase_earlier_ones(sqlite_kb, caplog):
    texts = ["Plans and prices.", "The basic plan costs 5 euros a month.", "The team plan costs 9 euros a month."]
    for text in texts:
        sqlite_kb.add(load(text))
    assert search_texts(sqlite_kb) == texts
    assert "add_start_index" in caplog.text


def test_whole_file_replaces_splits_that_were_added_one_by_one(sqlite_kb):
    for split in split_text(generate_text(3), add_start_index=False):
        sqlite_kb.add(split)
    splits = split_text(f"A new introduction. {generate_text(3)}", add_start_index=False)
    sqlite_kb.add(splits)
    assert search_texts(sqlite_kb) == sorted(split.text for split in splits)


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize(
    "template",
    [
        "The {name} plan costs {price} euros per month.",
        "Step {number} of the installation guide.",
        "{name} is billed yearly, includes support by mail and by phone on working days, and costs {price} euros.",
    ],
)
def test_splits_that_follow_one_template_are_all_kept(sqlite_kb, template, batch_size):
    names = ["Basic", "Pro", "Team", "Business"]
    texts = [template.format(name=name, number=index + 1, price=index * 15 + 10) for index, name in enumerate(names)]
    for batch in batched(texts, batch_size):
        sqlite_kb.add([load(text) for text in batch])
    assert search_texts(sqlite_kb) == sorted(texts)


def test_page_that_is_edited_in_several_sentences_is_replaced(sqlite_kb):
    words = generate_text(4, 100).split()
    sqlite_kb.add(load(" ".join(words)))
    words[20] = words[50] = words[90] = "edited"
    sqlite_kb.add(load(" ".join(words)))
    assert search_texts(sqlite_kb) == [" ".join(words)]


@pytest.mark.parametrize("key", ["updatedAt", "lastModified", "last_edited_time", "size", "sha256", "word_count"])
def test_metadata_that_an_edit_changes_does_not_prevent_replacement(sqlite_kb, key):
    for days in (10, 30):
        sqlite_kb.add(load(f"Refunds take {days} days.", **{key: days}))
    assert search_texts(sqlite_kb) == ["Refunds take 30 days."]


@pytest.mark.parametrize("key", ["author", "creator", "date"])
def test_other_metadata_keeps_both_texts_with_a_warning(sqlite_kb, key, caplog):
    for days in (10, 30):
        sqlite_kb.add(load(f"Refunds take {days} days.", **{key: days}))
    assert len(search_texts(sqlite_kb)) == 2
    assert f"differs in ['{key}']" in caplog.text


def test_edit_of_first_row_keeps_other_rows(sqlite_kb):
    sqlite_kb.add([load(f"Row {row}.", row=row) for row in range(3)])
    sqlite_kb.add(load("Discontinued.", row=0))
    assert search_texts(sqlite_kb) == ["Discontinued.", "Row 1.", "Row 2."]


@pytest.mark.parametrize("add_start_index", [False, True])
def test_adding_splits_one_by_one_lists_stored_splits_once(sqlite_kb, monkeypatch, add_start_index):
    store_type, calls = type(sqlite_kb._backend), []
    find_added_summaries = store_type.find_added_summaries
    monkeypatch.setattr(stored_splits, "_MAX_IDLE_SECONDS", 3600)
    monkeypatch.setattr(
        store_type, "find_added_summaries", lambda *arguments: calls.append(1) or find_added_summaries(*arguments)
    )
    splits = split_text(generate_text(5), add_start_index)
    for split in splits:
        sqlite_kb.add(split)
    assert len(calls) == 1
    assert len(search_texts(sqlite_kb)) == len(splits)


def test_split_that_another_writer_added_is_replaced(open_kb, location):
    first, second = open_kb(location), open_kb(location)
    first.add(load("Shipping is free.", page=1))
    second.add(load("Refunds take 10 days.", page=2))
    first.add(load("Refunds take 30 days.", page=2))
    assert search_texts(first) == ["Refunds take 30 days.", "Shipping is free."]
