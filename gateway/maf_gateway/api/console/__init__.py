"""The operators' console: pages drawn on the server, over the same pipeline as the admin routes."""
