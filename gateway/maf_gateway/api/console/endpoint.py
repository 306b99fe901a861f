"""The console's routes, and what guards each: the session, its role, and the CSRF token."""

from __future__ import annotations

import asyncio
import hmac
import logging
import re
from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib import import_module, resources
from urllib.parse import parse_qsl

from aiohttp import web
from multidict import MultiDict
from yarl import URL

from maf_gateway.api.console import (
    approvals,
    calls,
    inventory,
    lineage,
    overview,
    rollback,
    tasks,
    unknown,
)
from maf_gateway.api.console.context import ROOT, Page, ViewContext, call_with, result_of
from maf_gateway.api.console.sessions import Session, Sessions, why_refused
from maf_gateway.api.console.single_sign_on import SingleSignOn, providers
from maf_gateway.api.request_body import read_bytes
from maf_gateway.errors import Code, Refusal, Unavailable, unavailable
from maf_gateway.gateway import Gateway
from maf_gateway.logs import log
from maf_gateway.tokens import READERS, Role

_Reply = Page | URL | web.Response
_View = Callable[[ViewContext], Awaitable[_Reply]]

COOKIE = "maf_console"
_HOME = f"{ROOT}/"
_MAX_FORM_BYTES = 64 * 1024
_OWN_PAGE = re.compile(rf"{ROOT}/[a-z]+(?:/[\w%-][\w.%-]*)?(?:\?[!-~]*)?", re.ASCII)
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_AUDITOR = (Role.AUDITOR,)
_PAGES: dict[str, tuple[_View, tuple[Role, ...]]] = {
    "overview": (overview.page, READERS),
    "approvals": (approvals.queue, READERS),
    "approvals/news": (approvals.updates, READERS),
    "approvals/{id}": (approvals.one, READERS),
    "calls": (calls.listing, _AUDITOR),
    "calls/{id}": (calls.one, _AUDITOR),
    "task": (tasks.timeline, _AUDITOR),
    "rollback": (rollback.page, (Role.ADMIN,)),
    "unknown": (unknown.listing, _AUDITOR),
    "unknown/{id}": (unknown.resolved, _AUDITOR),
    "lineage": (lineage.page, _AUDITOR),
    "agents": (inventory.agents, READERS),
    "agents/{name}": (inventory.agent, READERS),
    "tools": (inventory.tools, READERS),
    "tools/{name:.+}": (inventory.tool, READERS),
    "policy": (inventory.policy, _AUDITOR),
}
# The pipeline checks an action's role, so that a refusal is audited too.
_FORMS: dict[str, _View] = {
    "approvals/{id}/{verb:approve|reject}": approvals.decide,
    "calls": calls.search,
    "approvals": approvals.search,
    "unknown": unknown.resolve,
    "task": rollback.submit,
    "lineage": lineage.follow,
    "{things:agents}/{name}/{verb:stop|restore}": inventory.switch,
    "{things:tools}/{name:.+}/{verb:disable|enable}": inventory.switch,
}


async def _first_page(ctx: ViewContext) -> URL:
    return URL(ROOT) / ("overview" if ctx.session.operator.may(*READERS) else "approvals")


async def _alive(_: ViewContext) -> web.Response:
    """Polled by a page that has nothing else to ask, so that it clears when its session ends."""
    return web.Response(status=204, headers=_HEADERS)


_PAGES |= {"": (_first_page, READERS), "alive": (_alive, READERS)}
_FOR_USERS_TOO = (
    *(approvals.queue, approvals.updates, approvals.one, approvals.decide, approvals.search),
    *(_first_page, _alive),
)


class ConsoleApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sessions = Sessions(gateway)

    def routes(self) -> list[web.RouteDef]:
        forms = _FORMS | {"sign-out": self._sign_out}
        return [
            *(web.get(path, _home) for path in ("/", ROOT, f"{ROOT}/sign-in")),
            *(web.get(f"{ROOT}/static/{name}", partial(_static, name)) for name in _STATIC),
            web.post(f"{ROOT}/sign-in", self._sign_in),
            web.get(ROOT + "/sign-in/{name}", self._go_to_issuer),
            web.get(ROOT + "/sign-in/{name}/callback", self._come_back, allow_head=False),
            *(web.get(f"{ROOT}/{at}", partial(self._serve, *page)) for at, page in _PAGES.items()),
            *(
                web.post(f"{ROOT}/{at}", partial(self._serve, v, READERS))
                for at, v in forms.items()
            ),
            web.get(ROOT + "/{rest:.*}", partial(self._serve, _no_such_page, READERS)),
        ]

    async def _serve(
        self, view: _View, roles: tuple[Role, ...], request: web.Request
    ) -> web.Response:
        session, policy = None, self._gateway.policies.current
        reply: _Reply
        try:
            if (session := await self._sessions.find(request.cookies.get(COOKIE, ""))) is None:
                is_form = request.method == "POST"
                said = "Your session has ended, so nothing was done." if is_form else None
                reply = _sign_in_page("" if is_form else request.raw_path, said, 401)
            else:
                form = await self._verified_form(request, session)
                if view != self._sign_out:
                    session.operator.require(*roles, or_confirms=view in _FOR_USERS_TOO)
                reply = await view(ViewContext(self._gateway, request, policy, session, form))
        except (Refusal, Unavailable) as error:
            reply = _problem_page(error)
        return await self._respond(request, session, reply)

    async def _verified_form(self, request: web.Request, session: Session) -> MultiDict[str]:
        if request.method != "POST":
            return MultiDict()
        form = await _read_form(request)
        has_key = hmac.compare_digest(form.get("form_key", "").encode(), session.form_key.encode())
        if not has_key or _is_cross_origin(request):
            call = call_with(self._gateway.policies.current, session.token)
            await self._sessions.record_forgery(call, session, _forged())
            raise _forged()
        return form

    async def _sign_in(self, request: web.Request) -> web.Response:
        wanted = ""
        try:
            if _is_cross_origin(request):
                raise _forged()
            form = await _read_form(request)
            wanted, words = form.get("next", ""), form.get("token", "").split()
            # A terminal may have wrapped the token, or it may be copied from a header.
            token = "".join(word for word in words if word.lower() != "bearer")
            call = call_with(self._gateway.policies.current, token)
            if isinstance(cookie := (await self._sessions.sign_in(call)).result, Refusal):
                raise cookie
        except Refusal as refusal:
            page = _sign_in_page(wanted, why_refused(refusal), refusal.code.status)
            return await self._respond(request, None, page)
        # Behind a proxy that ends TLS, the Origin header is the only sign of HTTPS.
        secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        return _signed_in(cookie, wanted, secure=secure)

    async def _go_to_issuer(self, request: web.Request) -> web.Response:
        wanted, response = _own_page(request.query.get("next", "")), _redirect(_HOME)
        try:
            await SingleSignOn(self._gateway, request).start(wanted, response)
        except (Refusal, Unavailable) as error:
            return await self._respond(request, None, _failed_sign_on(wanted, error))
        return response

    async def _come_back(self, request: web.Request) -> web.Response:
        try:
            sign_on = SingleSignOn(self._gateway, request)
        except Refusal as refusal:
            return await self._respond(request, None, _failed_sign_on("", refusal))
        attempt, call = await sign_on.attempt(), call_with(sign_on.policy, None)
        wanted = attempt.wanted if attempt else ""
        result = (await self._sessions.sign_in(call, partial(sign_on.token, attempt))).result
        if isinstance(result, Refusal):
            response = await self._respond(request, None, _failed_sign_on(wanted, result))
        else:
            response = _signed_in(result, wanted, secure=sign_on.is_secure)
        sign_on.forget(attempt, response)
        return response

    async def _sign_out(self, ctx: ViewContext) -> web.Response:
        await result_of(self._sessions.sign_out(ctx.call(), ctx.session))
        response = _redirect(_HOME)
        response.del_cookie(COOKIE, path=ROOT)
        return response

    async def _respond(
        self, request: web.Request, session: Session | None, reply: _Reply
    ) -> web.Response:
        if isinstance(reply, web.Response):
            return reply
        if isinstance(reply, URL):
            return _redirect(str(reply))
        frame = {
            "session": session,
            "section": request.path.split("/")[2],
            "query": request.query,
            "policy": self._gateway.policies.current,
            "providers": providers(self._gateway.policies.current),
            "reload_error": self._gateway.policies.error,
        }
        html = await asyncio.to_thread(_render, reply.template, frame | reply.variables)
        return web.Response(
            text=html, status=reply.status, content_type="text/html", headers=_HEADERS
        )


def _render(template: str, variables: dict[str, object]) -> str:
    # A gateway whose console nobody opens never loads Jinja.
    return str(import_module("maf_gateway.api.console.rendering").render(template, variables))


async def _home(_: web.Request) -> web.Response:
    return _redirect(_HOME)


async def _static(name: str, _: web.Request) -> web.Response:
    return web.Response(text=_file(name), content_type=_STATIC[name], headers=_HEADERS)


@cache
def _file(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


async def _no_such_page(_: ViewContext) -> Page:
    raise Refusal(Code.ERR772, "The console has no such page.")


async def _read_form(request: web.Request) -> MultiDict[str]:
    data = await read_bytes(request, _MAX_FORM_BYTES)
    try:
        return MultiDict(parse_qsl(data.decode(), errors="strict"))
    except UnicodeError:
        raise Refusal(Code.ERR721, "The form must be in UTF-8.") from None


def _is_cross_origin(request: web.Request) -> bool:
    """Relies on headers that the browser sets, and that a page cannot change."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("Host")


def _forged() -> Refusal:
    detail = "This form is not from your session, so nothing was done. Load its page again."
    return Refusal(Code.ERR771, detail, reason="the form is not from this session")


def _redirect(target: str) -> web.Response:
    return web.Response(status=303, headers=_HEADERS | {"Location": target})


def _own_page(address: str) -> str:
    """A sign-in returns to no other address, whatever its link asked for."""
    return address if _OWN_PAGE.fullmatch(address) else ""


def _signed_in(cookie: bytes, wanted: str, *, secure: bool) -> web.Response:
    response = _redirect(_own_page(wanted) or _HOME)
    response.set_cookie(
        COOKIE, cookie.decode(), path=ROOT, httponly=True, samesite="Lax", secure=secure
    )
    return response


def _sign_in_page(wanted: str, problem: str | None, status: int) -> Page:
    return Page("sign_in", {"wanted": _own_page(wanted), "problem": problem}, status)


def _failed_sign_on(wanted: str, error: Refusal | Unavailable) -> Page:
    if isinstance(error, Unavailable):
        error = unavailable(str(error))
    said = f"You are not signed in: {error.reason}." if error.reason else error.detail
    return _sign_in_page(wanted, said, error.code.status)


def _problem_page(error: Refusal | Unavailable) -> Page:
    if isinstance(error, Unavailable):
        log(logging.WARNING, "refused", code=Code.ERR765.name, reason=str(error))
        error = unavailable(str(error))
    cause = error.reason if error.code is Code.ERR765 else None
    return Page("problem", {"refusal": error, "cause": cause}, error.code.status)
