"""Models: any provider with OpenAI's API, and a scripted one for tests."""
