"""Fills the templates. Every value is escaped, and its invisible characters are spelled out."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from yarl import URL

from maf_gateway import jsondata
from maf_gateway.api.console import escaping
from maf_gateway.api.console.context import ROOT
from maf_gateway.api.console.sessions import Session
from maf_gateway.api.console.tasks import SHARED
from maf_gateway.audit.history import HAPPENED
from maf_gateway.errors import Code
from maf_gateway.tokens import Role

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def render(template: str, variables: Mapping[str, object]) -> str:
    session = variables["session"]
    may = {role.value: isinstance(session, Session) and session.operator.may(role) for role in Role}
    return _TEMPLATES.get_template(f"{template}.html").render(variables, may=may)


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escaping.visible(value)
    return "" if value is None else value


def _url(*path: str, **query: str | int | None) -> str:
    given = {name: value for name, value in query.items() if value}
    return str(URL(ROOT).joinpath(*path).with_query(given))


def _moment(time: datetime | str | float) -> str:
    time = datetime.fromtimestamp(time, UTC) if isinstance(time, float | int) else time
    return f"{datetime.fromisoformat(time) if isinstance(time, str) else time:%Y-%m-%d %H:%M:%S}"


def _ago(time: datetime | float) -> str:
    seconds = datetime.now(UTC).timestamp() - (
        time.timestamp() if isinstance(time, datetime) else time
    )
    counts = (f"{seconds // size:.0f} {unit} ago" for unit, size in _UNITS if seconds >= size)
    return next(counts, "just now")


def _amount(number: float) -> str:
    return f"{number:,.15g}"


def _counted(number: float, noun: str) -> str:
    return f"{_amount(number)} {noun}{'s' * (number != 1)}"


def _excerpt(value: object, length: int = 400) -> str:
    text = jsondata.encode(value).decode()
    return text if len(text) <= length else f"{text[:length]}… ({len(text):,} characters)"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(url=_url, codes=Code.__members__, SHARED=SHARED, HAPPENED=HAPPENED)
_TEMPLATES.filters.update(
    ago=_ago,
    amount=_amount,
    counted=_counted,
    excerpt=_excerpt,
    has_invisible=escaping.has_invisible,
    json=escaping.json_markup,
    json_size=escaping.json_size,
    moment=_moment,
)
