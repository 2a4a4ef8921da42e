"""Bound arguments, approval and property aliases, for a tool of each framework in the agent of each framework."""

from functools import partial

import pytest

from rag_tools import Tool, tool
from tests.conformance.agents import observe_call
from tests.conformance.case import TOOL_FACTORIES, Case, assert_conformance, record_call
from tests.conformance.conversions import AGENTS, EXPORTERS, IMPORTERS

pytestmark = [
    pytest.mark.parametrize("host", AGENTS),
    pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"]),
]


def refund(amount: int, tenant: str):
    """Refund an order."""
    return record_call(amount=amount, tenant=tenant)


@pytest.fixture(params=IMPORTERS)
def imported(request):
    return IMPORTERS[request.param](TOOL_FACTORIES[request.param](refund, "refund", False))


def bind_tenant(subject):
    return subject.bind_arguments(tenant=lambda ctx: ctx.deps["tenant"])


def test_model_cannot_see_or_set_a_bound_argument(imported, host, is_async, server):
    arguments = {"amount": 5, "tenant": "theirs"}
    case = Case("bound", {}, arguments, arguments | {"tenant": "ours"}, hidden_texts=("ours",), violates_schema=True)
    exported = EXPORTERS[host](tool(bind_tenant(imported), name="renamed"))
    observation = observe_call(AGENTS[host], exported, case.arguments, server, is_async)
    assert_conformance(case, observation)
    assert list(observation.requests[0].tools["renamed"]["parameters"]["properties"]) == ["amount"]


@pytest.mark.parametrize("decision", [True, False], ids=["approved", "denied"])
def test_call_runs_only_after_approval(imported, decision, host, is_async, server):
    reply = "done" if decision else "did not run"
    case = Case("approval", {}, {"amount": 5}, {"amount": 5, "tenant": "ours"}, not decision, expected_reply=reply)
    exported = EXPORTERS[host](bind_tenant(tool(imported, requires_approval=True)))
    observation = observe_call(partial(AGENTS[host], decision=decision), exported, case.arguments, server, is_async)
    assert_conformance(case, observation)
    assert observation.approval_requests == [("refund", {"amount": 5})]


def test_call_that_the_predicate_exempts_does_not_pause(imported, host, is_async, server):
    case = Case("predicate", {}, {"amount": 5, "tenant": "ours"})
    guarded = tool(imported, requires_approval=lambda arguments, ctx: arguments["tenant"] != ctx.deps["tenant"])
    run_agent = partial(AGENTS[host], decision=False)
    observation = observe_call(run_agent, EXPORTERS[host](guarded), case.arguments, server, is_async)
    assert_conformance(case, observation)
    assert observation.approval_requests == []


def test_portable_schema_is_shown_and_aliases_are_mapped_back(host, is_async, server):
    schema = {"properties": {"page[size]": {"type": "array"}}, "anyOf": [{"required": ["page[size]"]}]}
    remote = Tool.from_schema({"name": "remote", "inputSchema": schema}, record_call)
    [alias] = remote.portable_schema["properties"]
    case = Case("alias", {}, {alias: [1]}, {"page[size]": [1]}, invalid_arguments=({},))
    assert_conformance(case, observe_call(AGENTS[host], EXPORTERS[host](remote), case.arguments, server, is_async))
