"""Describes the BERT-family architectures whose safetensors weights can be converted to an ONNX graph."""

from pathlib import Path
from typing import Any, NamedTuple

from rag_tools.embeddings.onnx.settings import read_json_file
from rag_tools.errors import EmbeddingError


class LayerNames(NamedTuple):
    """The names of the modules of one transformer layer. `{}` in `prefix` stands for the layer's index."""

    prefix: str = "encoder.layer.{}."
    query_key_value: tuple[str, str, str] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    intermediate: str = "intermediate.dense"
    output: str = "output.dense"
    output_norm: str = "output.LayerNorm"


class Architecture(NamedTuple):
    """How one `model_type` of the transformers library differs from BERT.

    Attributes:
        layer: The module names within a layer.
        classifier: The sequence classification head: a linear module, an ONNX activation, and a second linear module.
        first_position: The index of the first token's position embedding.
    """

    layer: LayerNames = LayerNames()
    classifier: tuple[str, str, str] = ("pooler.dense", "Tanh", "classifier")
    first_position: int = 0


_ROBERTA_CLASSIFIER = ("classifier.dense", "Tanh", "classifier.out_proj")
_ROBERTA = Architecture(classifier=_ROBERTA_CLASSIFIER, first_position=2)
_DISTILBERT_LAYER = LayerNames(
    prefix="transformer.layer.{}.",
    query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    attention_output="attention.out_lin",
    attention_norm="sa_layer_norm",
    intermediate="ffn.lin1",
    output="ffn.lin2",
    output_norm="output_layer_norm",
)
_MPNET_LAYER = LayerNames(
    query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    attention_output="attention.attn.o",
    attention_norm="attention.LayerNorm",
)
_ARCHITECTURES = {
    "bert": Architecture(),
    "distilbert": Architecture(_DISTILBERT_LAYER, ("pre_classifier", "Relu", "classifier")),
    "mpnet": Architecture(_MPNET_LAYER, _ROBERTA_CLASSIFIER, first_position=2),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}
# A config.json that omits one of these keys has the value shown.
_REQUIRED_CONFIG_VALUES = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}


def read_architecture(directory: Path, model: str) -> Architecture:
    """Return the architecture that config.json in `directory` states. Raises `EmbeddingError` if it is unsupported."""
    config: dict[str, Any] = read_json_file(directory / "config.json", dict)
    model_type = str(config.get("model_type"))
    if model_type not in _ARCHITECTURES:
        problem = f"model_type={model_type!r} is not one of {', '.join(_ARCHITECTURES)}"
    elif keys := [key for key, value in _REQUIRED_CONFIG_VALUES.items() if config.get(key, value) != value]:
        problem = f"{keys[0]}={config[keys[0]]!r} is not {_REQUIRED_CONFIG_VALUES[keys[0]]!r}"
    else:
        return _ARCHITECTURES[model_type]
    raise EmbeddingError(
        f'"{model}" has no ONNX file, and its architecture cannot be loaded from safetensors weights: {problem}. '
        "Use an ONNX export of the model."
    )
