"""An HTTP tool on loopback that notes each request, and answers as the test says."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Seen:
    method: str
    target: str
    path: str
    headers: dict
    body: bytes
    transport: asyncio.Transport
    request: web.Request

    @property
    def json(self):
        return json.loads(self.body)


class MockTool:
    def __init__(self):
        self.seen = []
        self.answers = {}
        """By path: JSON, or a function of the request that gives JSON or a response."""
        self.release = asyncio.Event()

    def at(self, path):
        return [seen for seen in self.seen if seen.path == path]

    async def hang(self, _):
        await self.release.wait()
        return {"late": True}

    @staticmethod
    def drop(seen):
        seen.transport.abort()

    @staticmethod
    def status(code, body=None):
        return lambda _: web.json_response(body, status=code)

    @staticmethod
    def events(*chunks):
        """Each chunk is bytes to send by themselves, or something to wait for."""

        async def stream(seen):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(seen.request)
            for chunk in chunks:
                await (response.write(chunk) if isinstance(chunk, bytes) else chunk(seen))
                await asyncio.sleep(0.005)
            return response

        return stream

    @asynccontextmanager
    async def serving(self, tls=None):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", r"/{path:[\s\S]*}", self._answer)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=1024).start()
        self.port = runner.addresses[0][1]
        # A cookie jar ignores IP addresses, which would hide a leak of cookies.
        self.url = f"{'https' if tls else 'http'}://localhost:{self.port}"
        try:
            yield self
        finally:
            self.release.set()
            await runner.cleanup()

    async def _answer(self, request):
        seen = Seen(
            request.method,
            request.raw_path,
            request.path,
            request.headers,
            await request.read(),
            request.transport,
            request,
        )
        self.seen.append(seen)
        answer = self.answers.get(seen.path, {"number": len(self.seen)})
        if callable(answer):
            answer = answer(seen)
        if inspect.isawaitable(answer):
            answer = await answer
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)
