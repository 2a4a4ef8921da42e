"""ONNX model files and their inference sessions."""
