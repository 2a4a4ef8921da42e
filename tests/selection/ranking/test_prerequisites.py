import pytest

from rag_tools import ToolSelector
from tests.support.sample_catalog import catalog, definition

REVIEWS_QUERY = "Show me reviews of Dune"


def build_definition_requiring(name, description, parameter, parameter_description=""):
    tool_definition = definition(
        name, description, **{parameter: {"type": "string", "description": parameter_description}}
    )
    tool_definition["function"]["parameters"]["required"] = [parameter]
    return tool_definition


MOVIE_TOOLS = [
    *catalog(),
    build_definition_requiring("search_movies", "Look for titles that match a text.", "text"),
    build_definition_requiring("search_people", "Look for names that match a text.", "text"),
    build_definition_requiring("list_movie_images", "Posters and stills.", "movie_id"),
    build_definition_requiring("get_book_reviews", "Reviews by readers.", "isbn"),
]


def get_boosted_names(selection):
    return [choice.name for choice in selection.choices if "supplies" in choice.signals]


@pytest.mark.parametrize(
    ("name", "parameter", "expected_boosted_names"),
    [
        ("get_reviews", "movie_id", ["search_movies"]),
        ("getReviews", "movieId", ["search_movies"]),
        # A bare `id` takes all terms of the tool's name, and "reviews" also matches another tool.
        ("GET /movies/{id}/reviews", "id", ["get_book_reviews", "search_movies"]),
    ],
)
def test_required_id_boosts_lookup_tool(name, parameter, expected_boosted_names):
    selection = ToolSelector([*MOVIE_TOOLS, build_definition_requiring(name, "Reviews by critics.", parameter)]).select(
        REVIEWS_QUERY, k=3
    )
    assert set(selection.names) == {name, "get_book_reviews", "search_movies"}
    assert get_boosted_names(selection) == expected_boosted_names
    assert max(selection.choices, key=lambda choice: choice.signals.get("supplies", 0)).name == "search_movies"


def test_prerequisite_named_in_description_is_preferred():
    reviews = build_definition_requiring("get_reviews", "Reviews by critics.", "movie_id", "As given by svc_9.")
    assert get_boosted_names(ToolSelector([*MOVIE_TOOLS, reviews, definition("svc_9")]).select(REVIEWS_QUERY)) == [
        "svc_9"
    ]


def test_no_boost_when_query_has_id_or_prerequisite_is_unavailable():
    selector = ToolSelector(
        [*MOVIE_TOOLS, build_definition_requiring("get_reviews", "Reviews by critics.", "movie_id")]
    )
    assert get_boosted_names(selector.select("Show me reviews of tt1160419")) == []
    assert "search_movies" not in selector.select(REVIEWS_QUERY, allow=lambda tool: tool.name != "search_movies").names
    selector.select(REVIEWS_QUERY)
    selector.remove("search_movies")
    assert "search_movies" not in selector.select(REVIEWS_QUERY).names


def test_requested_step_outranks_prerequisite():
    order_tools = [
        build_definition_requiring("cancel_order", "Cancel an order.", "order_id"),
        definition("list_orders", "Past purchases."),
    ]
    selection = ToolSelector([*catalog(), *order_tools]).select("Cancel my order and check the weather", k=3)
    assert selection.names == ["cancel_order", "get_weather", "list_orders"]


def test_tool_that_returns_a_required_value_is_boosted():
    tools = [
        build_definition_requiring("library_renew_loan", "Extend a loan.", "session_token", "From the library login."),
        build_definition_requiring("library_login", "Sign in to the library and open a session.", "password"),
        build_definition_requiring("library_pay_fine", "Pay a fine.", "session_token", "From the library login."),
    ]
    selection = ToolSelector([*MOVIE_TOOLS, *tools]).select("Extend my loan by a week", k=2)
    assert selection.names == ["library_renew_loan", "library_login"]
