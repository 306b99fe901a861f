"""Model clients: one for OpenAI-compatible APIs, and a scripted one for tests."""
