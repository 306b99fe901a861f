"""The adapter for OpenAI's Responses API, and the conversations that it stores."""
