"""Compiles the `console` section."""

from __future__ import annotations

from yarl import URL

from maf_gateway.policy.compile.credentials import REFERENCE, compile_template
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema import spec


def compile_console_url(written: spec.ConsoleSpec, place: Place, resolve: bool) -> str:
    """The origin at which browsers reach the admin port."""
    text = compile_template(written.url.strip(), place / "url", resolve=resolve).render()
    if REFERENCE.search(text):
        return "https://localhost"
    try:
        url = URL(text)
        is_bare = url.path.rstrip("/") in ("", "/console") and not (url.query_string or url.user)
        if url.scheme in ("http", "https") and url.host and is_bare and not url.fragment:
            return str(url.origin())
    except ValueError:
        pass
    (place / "url").error(
        "write the console's address with no path, such as https://maf.example.com"
    )
    return "https://localhost"
