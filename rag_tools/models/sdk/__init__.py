"""What the model clients share, because the OpenAI and Anthropic SDKs have the same design."""
