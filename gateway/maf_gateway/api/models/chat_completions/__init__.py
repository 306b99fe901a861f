"""The adapter for OpenAI's Chat Completions API."""
