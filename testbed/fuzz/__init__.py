"""Feeds the gateway's parsers bad input on loopback, and checks what comes of it."""
