"""Embedding models for the frameworks that rag-tools is compared with.

Peers get the same MiniLM weights as float32 ONNX, run as FastEmbed and Chroma run them: ONNX Runtime's default
threads, and batches padded to their longest text. Pass `default_embedder()` instead to plug in ours.

    langchain_embeddings(Float32MiniLM())      llamaindex_embedding(default_embedder())
"""

import os

import numpy as np

from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL


class Float32MiniLM:
    identity = f"{DEFAULT_MODEL} float32"
    max_tokens = 256

    def __init__(self, batch_size=32):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        self._batch_size = batch_size
        self._tokenizer = Tokenizer.from_file(hf_hub_download(DEFAULT_MODEL, "tokenizer.json")).compile()
        self._session = onnxruntime.InferenceSession(
            hf_hub_download(DEFAULT_MODEL, "onnx/model.onnx"), providers=["CPUExecutionProvider"]
        )

    def embed_documents(self, texts):
        size = self._batch_size
        return np.concatenate([self._embed_batch(texts[start : start + size]) for start in range(0, len(texts), size)])

    embed_queries = embed_documents

    def _embed_batch(self, texts):
        token_ids = [
            encoding.ids for encoding in self._tokenizer.encode_batch(list(texts), padding=None, truncation=None)
        ]
        token_ids = [ids[:-1][: self.max_tokens - 1] + ids[-1:] for ids in token_ids]
        ids = np.zeros((len(texts), max(map(len, token_ids))), np.int64)
        mask = np.zeros_like(ids)
        for row, text_ids in enumerate(token_ids):
            ids[row, : len(text_ids)], mask[row, : len(text_ids)] = text_ids, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = np.einsum("btd,bt->bd", self._session.run(None, feed)[0], mask.astype(np.float32))
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def build_langchain_embeddings(embedder):
    from langchain_core.embeddings import Embeddings

    class PeerEmbeddings(Embeddings):
        def embed_documents(self, texts):
            return embedder.embed_documents(texts).tolist()

        def embed_query(self, text):
            return embedder.embed_queries([text])[0].tolist()

    return PeerEmbeddings()


def build_llamaindex_embedding(embedder):
    from llama_index.core.embeddings import BaseEmbedding

    class PeerEmbedding(BaseEmbedding):
        def _get_text_embeddings(self, texts):
            return embedder.embed_documents(texts).tolist()

        def _get_text_embedding(self, text):
            return self._get_text_embeddings([text])[0]

        def _get_query_embedding(self, query):
            return embedder.embed_queries([query])[0].tolist()

        async def _aget_query_embedding(self, query):
            return self._get_query_embedding(query)

    return PeerEmbedding(model_name=embedder.identity, embed_batch_size=32)
