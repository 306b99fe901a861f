"""The HTTP APIs. Each turns a request into a Call, and its Outcome into a response."""
