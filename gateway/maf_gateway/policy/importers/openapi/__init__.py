"""Turns an OpenAPI 3.0 or 3.1 document into policy. The document is never trusted."""
