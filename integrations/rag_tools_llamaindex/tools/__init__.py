"""Tools converted to and from LlamaIndex."""
