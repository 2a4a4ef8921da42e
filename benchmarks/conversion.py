"""The conformance suite's LlamaIndex tools in a LangChain agent, by our converter and by LlamaIndex's own.

python -m benchmarks.conversion
"""

import logging
from dataclasses import replace

from tests.conformance.agents import observe_call, run_langchain_agent
from tests.conformance.case import UNCHECKED, assert_conformance
from tests.conformance.conversions import CONVERTERS_BY_ROUTE, list_cases
from tests.support.chat_server import ChatServer

CONVERTERS = {
    "rag-tools": CONVERTERS_BY_ROUTE["llamaindex", "langchain"],
    "to_langchain_structured_tool": lambda tool: tool.to_langchain_structured_tool(),
    "to_langchain_tool": lambda tool: tool.to_langchain_tool(),
}


def find_failure(case, convert, server):
    """Return the first failure, or None. Typed values and progress are skipped: LangChain has no standard form."""
    try:
        for is_async in (False, True):
            observation = observe_call(
                run_langchain_agent, convert(case.factories["llamaindex"]()), case.arguments, server, is_async
            )
            assert_conformance(replace(case, value=UNCHECKED, progress=observation.progress), observation)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split()):.110}"
    return None


def main():
    logging.disable(logging.ERROR)
    cases = list_cases("llamaindex", "langchain")
    with ChatServer() as server:
        for name, convert in CONVERTERS.items():
            failures = {case.kind: failure for case in cases if (failure := find_failure(case, convert, server))}
            print(f"\n{name}: {len(cases) - len(failures)} of {len(cases)} intact")
            for kind, failure in failures.items():
                print(f"  {kind}: {failure}")


if __name__ == "__main__":
    main()
