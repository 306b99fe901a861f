"""Opens a session with an MCP server, and says why if that fails."""

from __future__ import annotations

import asyncio

from maf_gateway import jsondata
from maf_gateway.errors import Refusal, Unavailable
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.http_transport import HttpTransport
from maf_gateway.upstreams.mcp.session import Session
from maf_gateway.upstreams.mcp.stdio_transport import StdioTransport
from maf_gateway.upstreams.on_behalf_of import OnBehalfOf
from maf_gateway.upstreams.sandbox.local import LocalUpstream
from maf_gateway.upstreams.sandbox.mounts import NotGranted
from maf_pii import ScanError

_SHOWN_CHARACTERS = 4000


class StartFailed(Unavailable):
    def __init__(self, cause: str, stderr: str) -> None:
        super().__init__(cause)
        self.stderr = stderr
        """The end of the server's standard error, masked and free of credentials."""


class Starter:
    def __init__(self, http: HttpUpstream, local: LocalUpstream, decoder: Decoder) -> None:
        self._http, self._local, self._decoder = http, local, decoder
        self.on_behalf_of: OnBehalfOf | None = None
        """Set where all of its sessions are one user's."""

    async def start(self, policy: Policy, name: str, *, probe: bool) -> Session:
        """Without `probe`, the newest revision is not tried."""
        server = policy.mcp_servers[name]
        if isinstance(server.runs, Program):
            return await self._run(policy, name, probe=probe)
        session = Session(
            HttpTransport(self._http, self._decoder, policy, name, lambda: self.on_behalf_of)
        )
        try:
            await session.handshake(policy, server, probe=probe)
        except BaseException:
            await session.transport.close()
            raise
        return session

    async def _run(self, policy: Policy, name: str, *, probe: bool) -> Session:
        server, transport = policy.mcp_servers[name], StdioTransport(self._decoder)
        session = Session(transport)
        try:
            await transport.open(policy, server, self._local.require_sandbox(policy))
            await session.handshake(policy, server, probe=probe)
        except BaseException as error:
            has_exited = not transport.is_open
            await transport.close()
            if isinstance(error, NotGranted):
                raise Unavailable(str(error).removesuffix(".")) from None
            if isinstance(error, Refusal | OSError):
                raise Unavailable("its sandbox does not start; run: maf-gateway doctor") from None
            if not isinstance(error, Unavailable):
                raise
            # Some older servers exit when their first request is not `initialize`.
            if has_exited and probe:
                return await self._run(policy, name, probe=False)
            stderr = await asyncio.to_thread(self._masked, policy, transport.stderr_tail)
            raise StartFailed("it exited" if has_exited else str(error), stderr) from None
        return session

    def _masked(self, policy: Policy, text: str) -> str:
        """It is cut last, since half of a value would not be recognised."""
        try:
            scan = policy.scanner.scan(self._decoder.clean(policy, 0, text).value)
            masked = jsondata.decode(scan.mask(lambda finding: f"<{finding.type.upper()}>"))
        except ScanError:
            return "(withheld)"
        return str(masked)[-_SHOWN_CHARACTERS:]
