"""Runs a tokenizer and an ONNX model."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from rag_tools._internal.fork_barrier import loading_barrier
from rag_tools._internal.fork_safety import ProcessLocal
from rag_tools._internal.thread_pool import BoundedExecutor
from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.embeddings.embedder import Vectors
from rag_tools.embeddings.onnx.graph_cache import load_converted_graph
from rag_tools.embeddings.onnx.model_files import ModelFiles
from rag_tools.errors import EmbeddingError

# One short inference call has too little work for more threads.
_MAX_THREADS_PER_CALL = 2
_MAX_DEFAULT_THREADS = 8
_MIN_TEXTS_FOR_THREAD_POOL = 4
_MAX_CACHED_WORDS = 20_000
# An upper bound for real text. Cutting by it avoids tokenizing text that the model will not read.
MAX_CHARACTERS_PER_TOKEN = 40

_multithreaded_sessions: WeakSet[Any] = WeakSet()


def _leak_inherited_sessions() -> None:
    """Freeing a session joins its threads. A forked child does not have them, so it would hang at exit."""
    for session in _multithreaded_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_sessions)


class _Session(NamedTuple):
    runtime_session: Any
    input_names: list[str]
    output_name: str


class OnnxEncoder:
    """Converts text to token ids, and token ids to token vectors.

    An inference call that runs alone uses a multithreaded session. Concurrent calls scale better with one thread each,
    so they use a second session. Both give the same vectors, and each is loaded on first use in each process: an
    inherited one may have been locked by another thread.

    Attributes:
        prefix_token_ids: The special tokens that precede a text, such as [CLS].
        suffix_token_ids: The special tokens that follow it, such as [SEP].
    """

    def __init__(self, files: ModelFiles, max_threads: int) -> None:
        self._tokenizer = ProcessLocal(partial(_load_tokenizer, files))
        self._tokenize_cached_word = lru_cache(_MAX_CACHED_WORDS)(partial(_tokenize_text, self._tokenizer))
        self._max_threads = max_threads
        self._threads_per_call = min(max_threads, _MAX_THREADS_PER_CALL)
        self._sessions = {
            thread_count: ProcessLocal(partial(_load_session, files, thread_count))
            for thread_count in {1, self._threads_per_call}
        }
        self._active_calls: list[None] = []  # A counter: append and pop are atomic.
        self._process_id = os.getpid()
        all_ids, text_ids = _tokenize_text(self._tokenizer, "a", add_special_tokens=True), self.tokenize_text("a")
        start = all_ids.index(text_ids[0])
        self.prefix_token_ids, self.suffix_token_ids = all_ids[:start], all_ids[start + len(text_ids) :]

    def tokenize_text(self, text: str) -> list[int]:
        """Return the token ids of `text`, without special tokens. A literal "[SEP]" is tokenized as ordinary text."""
        # Queries are tokenized word by word. Each tokenizer call releases the GIL, and reacquiring it can take 5 ms.
        if len(text) <= MAX_CHARACTERS_PER_TOKEN:
            return self._tokenize_cached_word(text)
        return _tokenize_text(self._tokenizer, text)

    def tokenize_pair(self, first: str, second: str, max_tokens: int) -> tuple[list[int], list[int]]:
        """Return the token ids and type ids of two texts with special tokens. The longer text is truncated first."""
        tokenizer = self._tokenizer.get()
        from tokenizers import Truncation

        pair = [replace_lone_surrogates(text[: max_tokens * MAX_CHARACTERS_PER_TOKEN]) for text in (first, second)]
        encoding = tokenizer.encode(pair, encode_special_tokens=True, padding=None, truncation=Truncation(max_tokens))
        return encoding.ids, encoding.type_ids

    def map_texts[T](self, process_text: Callable[[str, bool], T], texts: Sequence[str]) -> list[T]:
        """Call `process_text(text, is_concurrent)` for each text, on several threads if there are enough texts.

        The batch size is 1: dynamic int8 quantization computes its scale per batch, so batching would make an output
        depend on the other inputs.
        """
        if self._max_threads == 1 or len(texts) < _MIN_TEXTS_FOR_THREAD_POOL:
            return [process_text(text, False) for text in texts]
        pool = BoundedExecutor(self._max_threads)
        try:
            return list(pool.map(lambda text: process_text(text, True), texts))
        finally:
            pool.shutdown(cancel_futures=True)

    def run_inference(
        self, token_ids: list[int], type_ids: list[int] | None = None, *, is_concurrent: bool = False
    ) -> Vectors:
        """Return one vector per token, or a single one if the model's graph includes pooling or a classifier."""
        input_ids = np.array([token_ids], np.int64)
        inputs = {
            "input_ids": input_ids,
            "attention_mask": np.ones(input_ids.shape, np.int64),
            "token_type_ids": np.array([type_ids], np.int64) if type_ids else np.zeros(input_ids.shape, np.int64),
            "position_ids": np.arange(len(token_ids), dtype=np.int64)[None],
        }
        # A forked worker shares the cores with its sibling processes, so it uses one thread.
        runs_alone = not is_concurrent and not self._active_calls and os.getpid() == self._process_id
        self._active_calls.append(None)
        try:
            session = self._sessions[self._threads_per_call if runs_alone else 1].get()
            feed = {name: inputs[name] for name in session.input_names}
            [output] = session.runtime_session.run([session.output_name], feed)
        finally:
            self._active_calls.pop()
        token_vectors: Vectors = output.reshape(-1, output.shape[-1])
        return token_vectors


def get_default_thread_count() -> int:
    """Return the number of usable cores, up to `_MAX_DEFAULT_THREADS`."""
    return min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREADS)


@contextmanager
def guard_model_loading(directory: Path) -> Iterator[None]:
    """Delay forks while part of a model loads, and report any failure as an `EmbeddingError`."""
    try:
        with loading_barrier:
            yield
    except EmbeddingError:
        raise
    except Exception as error:
        raise EmbeddingError(
            f"The model in {directory} cannot be loaded: {error}. Delete it and download or copy it again."
        ) from error


def _tokenize_text(tokenizer: ProcessLocal[Any], text: str, *, add_special_tokens: bool = False) -> list[int]:
    encoding = tokenizer.get().encode(
        replace_lone_surrogates(text),
        add_special_tokens=add_special_tokens,
        encode_special_tokens=True,
        padding=None,
        truncation=None,
    )
    token_ids: list[int] = encoding.ids
    return token_ids


def _load_tokenizer(files: ModelFiles) -> Any:
    with guard_model_loading(files.directory):
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(files.tokenizer)).compile()


def _load_session(files: ModelFiles, thread_count: int) -> _Session:
    with guard_model_loading(files.directory):
        # ONNX Runtime sends telemetry unless this is set before its import. The call below covers an earlier import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = thread_count, 1
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads must not use the CPU.
        options.log_severity_level = 3
        graph = load_converted_graph(files) if files.needs_conversion else str(files.weights)
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        if thread_count > 1:
            _multithreaded_sessions.add(session)
        return _Session(session, [node.name for node in session.get_inputs()], session.get_outputs()[0].name)
