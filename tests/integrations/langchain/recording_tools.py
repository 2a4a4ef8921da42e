"""The sample catalog as tools that record their calls. LangChain tools and exported tools alternate."""

import json
from pathlib import Path

from langchain_core.tools import StructuredTool

from rag_tools import Tool
from rag_tools_langchain import to_langchain

DATA_DIRECTORY = Path(__file__).parents[3] / "data"
DEFINITIONS = [entry["function"] for entry in json.loads((DATA_DIRECTORY / "tools.json").read_text())]
WEATHER_QUERY = "What is the weather in Oslo?"


def build_recording_tools(executed_names):
    def build_tool(index, definition):
        name = definition["name"]
        schema = {**definition["parameters"], "required": []}

        def record_call(**arguments):
            executed_names.append(name)
            return f"{name} ran"

        if index % 2:
            return StructuredTool(
                name=name, description=definition["description"], args_schema=schema, func=record_call
            )
        return to_langchain(Tool.from_schema({**definition, "parameters": schema}, record_call))

    return [build_tool(index, definition) for index, definition in enumerate(DEFINITIONS)]
