import shutil

import pytest

from rag_tools.embeddings.onnx.model_files import DEFAULT_MODEL, find_model


@pytest.fixture
def model_directory(tmp_path):
    shutil.copytree(find_model(DEFAULT_MODEL).tokenizer.parent, tmp_path / "copy", ignore=lambda *_: ["model.onnx"])
    return tmp_path / "copy"
