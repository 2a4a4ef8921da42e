"""An agent whose instructions and tools follow its own state, with tools made by the builder.

Set RAG_TOOLS_MODEL, such as openai:gpt-6-sol or anthropic:claude-sonnet-5-6, and that provider's API key. Then:
python examples/agent_subclass.py
"""

from rag_tools import Agent, Tool


class ShoppingAgent(Agent):
    def __init__(self) -> None:
        super().__init__()
        self.items: list[str] = []

    @property
    def instructions(self) -> str:
        return f"You keep the user's shopping list. It now has: {', '.join(self.items) or 'nothing'}."

    @property
    def tools(self) -> list[Tool]:
        add_tool = (
            Tool.make("add_item", "Put an item on the list")
            .add_property("item", "string", "What to buy", required=True)
            .set_callable(self.add_item)
        )
        if not self.items:
            return [add_tool]
        remove_tool = (
            Tool.make("remove_item", "Take an item off the list")
            .add_property("item", "string", "What was bought", required=True, enum=self.items)
            .set_callable(self.remove_item)
        )
        return [add_tool, remove_tool]

    def add_item(self, item: str) -> str:
        if item not in self.items:
            self.items.append(item)
        return f"{item} is on the list."

    def remove_item(self, item: str) -> str:
        self.items.remove(item)
        return f"{item} is off the list."


def main() -> None:
    agent = ShoppingAgent()
    for message in ("We need milk and bread.", "I have bought the milk."):
        print(f"> {message}\n{agent.chat(message).content}")
    print(f"Still to buy: {', '.join(agent.items)}")


if __name__ == "__main__":
    main()
