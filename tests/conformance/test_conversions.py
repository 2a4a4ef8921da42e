import pytest

from rag_tools import Toolbox
from tests.conformance.agents import observe_call
from tests.conformance.case import CASES, assert_conformance
from tests.conformance.conversions import AGENTS, CONVERTERS_BY_ROUTE, IMPORTERS, list_cases
from tests.support.schema_rules import PROVIDERS, build_functions, find_schema_error


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("source", "host", "case"),
    [
        pytest.param(source, host, case, id=f"{source}_to_{host}: {case.kind}")
        for source, host in CONVERTERS_BY_ROUTE
        for case in list_cases(source, host)
    ],
)
def test_conversion_preserves_schema_arguments_and_result(source, host, case, is_async, server):
    tool = CONVERTERS_BY_ROUTE[source, host](case.factories[source]())
    observation = observe_call(AGENTS[host], tool, case.arguments, server, is_async)
    assert_conformance(case, observation)
    functions = list(observation.requests[0].tools.values())
    for provider in ("openai", "anthropic", "ollama"):
        assert find_schema_error(functions, provider) is None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_every_provider_accepts_the_definition(case):
    for source, factory in case.factories.items():
        toolbox = Toolbox([IMPORTERS[source](factory())])
        for provider in PROVIDERS:
            for strict in (False, True):
                assert find_schema_error(build_functions(toolbox, provider, strict), provider) is None
