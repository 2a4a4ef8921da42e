"""A small catalog of tools, message builders and a recording embedder for selection tests."""

from rag_tools.embeddings import default_embedder

DESCRIPTIONS = {
    "get_weather": "Current weather and forecast for a city.",
    "send_email": "Send an email to a recipient.",
    "create_calendar_event": "Put a meeting or an appointment in the calendar.",
    "book_flight": "Book a plane ticket between two airports.",
    "find_hotel": "Search for hotel rooms in a city.",
    "convert_currency": "Convert an amount of money from one currency to another.",
    "translate_text": "Translate text into another language.",
    "get_stock_price": "The latest price of a company's shares.",
    "files.read": "Read the contents of a file.",
    "files.delete": "Delete a file from the disk.",
    "play_music": "Play a song, an album or a playlist.",
    "find_recipe": "Look up a cooking recipe by dish or ingredient.",
    "track_parcel": "Where a shipment is, by its tracking number.",
    "set_timer": "Start a countdown of some minutes.",
    "run_sql": "Run a query on the database.",
    "get_news": "The latest headlines on a topic.",
    "order_taxi": "Call a cab to an address.",
    "resize_image": "Change the width and height of a picture.",
    "open_ticket": "Report a bug in the issue tracker.",
    "switch_lights": "Turn the lamps of a room on or off.",
}


def definition(name, description="", **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def catalog(descriptions=DESCRIPTIONS):
    return [definition(name, description) for name, description in descriptions.items()]


def build_user_message(content):
    return {"role": "user", "content": content}


def build_assistant_message(content):
    return {"role": "assistant", "content": content}


def build_tool_messages(name, result="done"):
    """Return an assistant message that calls the tool `name`, and the tool message with its `result`."""
    call = {"id": f"call-{name}", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


class RecordingEmbedder:
    """Wraps the default model and records its inputs. `offset` raises all cosines, as in some hosted models."""

    max_tokens = 256

    def __init__(self, identity="recording", offset=0.0):
        self.identity, self.offset = identity, offset
        self.documents, self.query_batches = [], []

    def embed_documents(self, texts):
        self.documents += texts
        return default_embedder().embed_documents(texts) + self.offset

    def embed_queries(self, texts):
        self.query_batches.append(list(texts))
        return default_embedder().embed_queries(texts) + self.offset
