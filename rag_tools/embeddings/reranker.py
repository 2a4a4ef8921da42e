"""LocalReranker: relevance scores from a cross-encoder on this machine."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from rag_tools._internal.argument_checks import check_integer
from rag_tools._internal.fork_safety import ForkSafeLock
from rag_tools.embeddings.onnx.model_files import ModelFiles, find_model
from rag_tools.embeddings.onnx.session import OnnxEncoder, get_default_thread_count
from rag_tools.embeddings.onnx.settings import read_json_file
from rag_tools.errors import EmbeddingError, UsageError

DEFAULT_RERANKER_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"

# The logit alone ranks worse than the retrieval score on some corpora, so the two are blended.
_DEFAULT_BLEND_WEIGHT = 1.0


class LocalReranker:
    """Scores texts against a query with a cross-encoder on ONNX Runtime. It loads on first use and is thread-safe.

    Args:
        model: A Hugging Face id or a directory. The default is ms-marco-MiniLM-L6-v2, which reads English.
        blend_weight: A `KnowledgeBase` ranks by its own score plus this multiple of the model's logit. With None, it
            ranks by the logit alone.
        threads: The number of inference threads. The default is the number of usable cores, up to 8.

    Raises:
        UsageError: If `blend_weight` or `threads` is not a positive number.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        blend_weight: float | None = _DEFAULT_BLEND_WEIGHT,
        threads: int | None = None,
    ) -> None:
        if blend_weight is not None and not (isinstance(blend_weight, int | float) and 0 < blend_weight < math.inf):
            raise UsageError(f"blend_weight must be a positive number or None, not {blend_weight!r}.")
        self.model = os.fspath(model or DEFAULT_RERANKER_MODEL)
        self.blend_weight = blend_weight
        self._thread_count = get_default_thread_count() if threads is None else check_integer(threads, "threads")
        self._loading_lock = ForkSafeLock()
        self._loaded: tuple[OnnxEncoder, int] | None = None

    def __repr__(self) -> str:
        return f"LocalReranker({self.model!r})"

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        """Score texts against a query.

        Args:
            query: The query.
            texts: The texts. Each pair of the query and a text is truncated to the model's token limit.

        Returns:
            One logit per text, in the order of `texts`. Higher is more relevant.

        Raises:
            UsageError: If `query` is not a string or `texts` is not a list of strings.
            EmbeddingError: If the model cannot be found or loaded, or is not a cross-encoder.
        """
        if not isinstance(query, str) or isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise UsageError("A reranker takes a query string and a list of strings: reranker(query, [text, ...]).")
        encoder, max_tokens = self._load_encoder()

        def score_text(text: str, is_concurrent: bool) -> float:
            token_ids, type_ids = encoder.tokenize_pair(query, text, max_tokens)
            [logits] = encoder.run_inference(token_ids, type_ids, is_concurrent=is_concurrent)
            # For a model with the classes (irrelevant, relevant), the difference is the logit of the second.
            return float(logits[0] if len(logits) == 1 else logits[1] - logits[0])

        return encoder.map_texts(score_text, texts)

    def load_model(self) -> None:
        """Download and load the model now, instead of during the first search.

        Raises:
            EmbeddingError: If the model cannot be found or loaded, or is not a cross-encoder.
        """
        self("", [""])

    def _load_encoder(self) -> tuple[OnnxEncoder, int]:
        """Return the encoder and its token limit."""
        with self._loading_lock:
            if self._loaded is None:
                files = replace(find_model(self.model), is_classifier=True)
                self._check_cross_encoder(files)
                self._loaded = OnnxEncoder(files, self._thread_count), files.settings.max_tokens
            return self._loaded

    def _check_cross_encoder(self, files: ModelFiles) -> None:
        config = read_json_file(files.config, dict)
        architectures, label_count = config.get("architectures") or [], len(config.get("id2label") or ())
        if not any(name.endswith("ForSequenceClassification") for name in architectures):
            problem = f"its architectures are {architectures}, without a sequence classification head"
        elif label_count > 2:
            problem = f"it has {label_count} labels, not 1 or 2"
        else:
            return
        raise EmbeddingError(
            f'"{self.model}" is not a reranking model: {problem}. Use a cross-encoder like {DEFAULT_RERANKER_MODEL}.'
        )
