import os
import subprocess
import sys

import numpy as np
import pytest

from rag_tools import LocalEmbedder
from tests.embeddings.subprocesses import run_python

TEXTS = ["Rain?", "How long does the battery take to charge?", "The shop opens at nine. " * 30, "退款政策"]


def test_vector_does_not_depend_on_batch_or_thread_count():
    embedder = LocalEmbedder(threads=2)
    expected = np.concatenate([embedder.embed_queries([text]) for text in TEXTS])
    assert np.array_equal(expected, embedder.embed_queries(TEXTS))
    assert np.array_equal(expected, LocalEmbedder(threads=1).embed_queries(TEXTS))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from rag_tools import LocalEmbedder; LocalEmbedder().embed_queries(['a'])", "1"),
        ("import onnxruntime", "None"),
    ],
    ids=["embedder", "control"],
)
def test_telemetry_is_disabled_before_runtime_is_imported(monkeypatch, code, expected):
    # The hook exits before the import runs, so that the control sends no telemetry.
    hook = """
import os, sys

def report_setting(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(report_setting)
"""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    assert run_python(hook + code).splitlines()[0] == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_embeds_with_the_model_that_its_parent_loaded():
    script = """
import os, sys
from rag_tools import default_embedder
expected = default_embedder().embed_queries(["Rain?"])
if os.fork() == 0:
    sys.exit(int((default_embedder().embed_queries(["Rain?"]) != expected).any()))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_child_forked_during_loading_or_inference_can_embed_and_analyze():
    script = """
import faulthandler, itertools, os, threading, time
from rag_tools import LocalEmbedder
from rag_tools.search.analyzer import analyze
embedder = LocalEmbedder()

def embed_forever():
    for number in itertools.count():
        embedder.embed_queries(["Rain?"])
        analyze(f"running{number} " * 200)

for _ in range(2):
    threading.Thread(target=embed_forever, daemon=True).start()
exit_codes = []
for _ in range(8):
    time.sleep(0.05)
    if os.fork() == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        os._exit(int(embedder.embed_queries(["Rain?"]).shape != (1, 384) or analyze("running") != ["run"]))
    exit_codes.append(os.wait()[1])
os._exit(int(any(exit_codes)))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
