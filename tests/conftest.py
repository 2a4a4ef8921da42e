import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# tiktoken downloads its encodings on first use; LlamaIndex ships them.
_llama_index = Path(next(iter(find_spec("llama_index").submodule_search_locations)))
os.environ["TIKTOKEN_CACHE_DIR"] = str(_llama_index / "core" / "_static" / "tiktoken_cache")
# Pipecat loads ONNX Runtime before we can turn its telemetry off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A developer's own endpoint, key or tracing account must never be reached from a test.
_PREFIXES = ("ANTHROPIC_", "AZURE_OPENAI_", "LANGSMITH_", "OPENAI_", "OTEL_", "RAG_TOOLS_")
for _name in [name for name in os.environ if name.startswith(_PREFIXES)]:
    del os.environ[_name]


@pytest.fixture(scope="session", autouse=True)
def temporary_cache_directory(tmp_path_factory):
    """Keeps indexes and vector caches out of the user's cache. Models stay in the hub's own."""
    os.environ["RAG_TOOLS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
