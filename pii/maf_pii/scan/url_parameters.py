"""Finds the values of the query parameters that must stay as they are."""

import re
from urllib.parse import unquote

# From a URL's first slash to the space, quote or bracket that ends it.
_URL = re.compile(r"/[!#-&(*-;=?-\[\]-_a-~]*+")
# A semicolon comes before the name where the ampersand is written as an entity.
_PARAMETER = re.compile(r"[?&;#]([^?&;#=]++)=([^&#]++)")


def kept_ranges(text: str, names: frozenset[str]) -> list[tuple[int, int]]:
    """Return the range of each value of these parameters. The names are in lower case."""
    if not names or "=" not in text:
        return []
    return [
        parameter.span(2)
        for url in _URL.finditer(text)
        if (query := text.find("?", *url.span())) >= 0
        for parameter in _PARAMETER.finditer(text, query, url.end())
        if unquote(parameter[1]).lower() in names
    ]
