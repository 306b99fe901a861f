"""The task service: an HTTP API, a queue and stateless workers."""
