"""A tool that reports its progress while it works, and an agent whose answer is printed as it arrives.

Set RAG_TOOLS_MODEL, such as openai:gpt-6-sol or anthropic:claude-sonnet-5-6, and that provider's API key. Then:
python examples/streaming_weather.py "Rain in Oslo?"
"""

import sys
from collections.abc import Generator

from pydantic import BaseModel

from rag_tools import Agent, ToolError, ToolProgress, tool

# Sample readings stand in for a weather service, so that the example needs no second key.
READINGS = {"oslo": (4, "rain"), "lisbon": (17, "sun"), "tokyo": (9, "cloud")}


class Report(BaseModel):
    city: str
    celsius: float
    sky: str


@tool(icon="⛅")
def weather(cities: list[str]) -> Generator[str, None, list[Report]]:
    """Get the current weather.

    Args:
        cities: The cities' English names.
    """
    reports = []
    for city in cities:
        yield f"Looking up {city}"
        if city.lower() not in READINGS:
            raise ToolError(f"There is no station in {city}. There are stations in: {', '.join(READINGS)}.")
        celsius, sky = READINGS[city.lower()]
        reports.append(Report(city=city, celsius=celsius, sky=sky))
    return reports


def main(question: str = "Is it warmer in Oslo or in Lisbon?") -> None:
    agent = Agent(instructions="Answer in one sentence.", tools=[weather])
    for event in agent.stream(question):
        if isinstance(event, str):
            print(event, end="", flush=True)
        elif isinstance(event, ToolProgress):
            print(f"{weather.icon} {event.item}")
    print()


if __name__ == "__main__":
    main(*sys.argv[1:2])
