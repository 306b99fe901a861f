"""What the programs beside this file share. None of them knows of the gateway."""

PROMPT = "Make a note for ines@example.com."
SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}


def note(to: str) -> str:
    """Make a note."""
    print(f"Noted for {to}")
    return "Saved."
