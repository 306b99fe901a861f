"""The operators' console: server-rendered pages, over the same pipeline as the admin routes."""
