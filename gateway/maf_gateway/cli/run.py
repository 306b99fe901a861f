"""Commands that run a gateway and issue tokens."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from maf_gateway import logs
from maf_gateway.cli.options import DEFAULT_STATE, PolicyPath, PostgresUrl, RedisUrl, State
from maf_gateway.keys import SECRET_FILE, load_keyring
from maf_gateway.tokens import TASK_ID, TASK_ID_RULE, Role, Tokens

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    policy: PolicyPath,
    state: State = DEFAULT_STATE,
    host: Annotated[str, Option(envvar="MAF_HOST", help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="MAF_PORT", min=0, max=65535, help="For agents; 0 takes a free port.")
    ] = 8080,
    admin_host: Annotated[
        str | None, Option(envvar="MAF_ADMIN_HOST", help="Default: the same as --host.")
    ] = None,
    admin_port: Annotated[
        int, Option(envvar="MAF_ADMIN_PORT", min=0, max=65535, help="For operators and metrics.")
    ] = 8081,
    redis: RedisUrl = None,
    postgres: PostgresUrl = None,
    tls_cert: Annotated[
        Path | None, Option(envvar="MAF_TLS_CERT", help="PEM chain; turns on TLS for both ports.")
    ] = None,
    tls_key: Annotated[Path | None, Option(envvar="MAF_TLS_KEY", help="Its PEM key.")] = None,
    drain_timeout: Annotated[
        float,
        Option(envvar="MAF_DRAIN_TIMEOUT", min=0, help="Seconds for calls to end on SIGTERM."),
    ] = 35,
    otlp: Annotated[
        str | None,
        Option(
            envvar=["MAF_OTLP", "OTEL_EXPORTER_OTLP_ENDPOINT"], help="Send spans here, over HTTP."
        ),
    ] = None,
    otlp_logs: Annotated[
        str | None, Option(envvar="MAF_OTLP_LOGS", help="Send audit records here, as OTLP logs.")
    ] = None,
    log_level: Annotated[
        LogLevel, Option(envvar="MAF_LOG_LEVEL", case_sensitive=False)
    ] = LogLevel.INFO,
) -> None:
    """Run the gateway."""
    import uvloop

    from maf_gateway import server
    from maf_gateway.stores.opening import Locations

    logs.configure(log_level)
    # Not an option, which would take an empty variable for none, and open the metrics.
    metrics_token = os.environ.get("MAF_METRICS_TOKEN")
    settings = server.Settings(
        policy,
        Locations(state, redis, postgres),
        host,
        port,
        admin_host,
        admin_port,
        tls_cert,
        tls_key,
        drain_timeout,
        otlp,
        None if metrics_token is None else metrics_token.strip(),
        otlp_logs,
    )
    uvloop.run(server.serve(settings))


def token(
    agent: Annotated[str | None, Option(help="An agent's name in the policy.")] = None,
    task: Annotated[str | None, Option(help="Bind the agent's token to this shared task.")] = None,
    operator: Annotated[str | None, Option(help="A person's or an orchestrator's name.")] = None,
    role: Annotated[Role | None, Option(case_sensitive=False, help="The operator's role.")] = None,
    ttl: Annotated[str, Option(help="How long it lasts, such as 90s, 15m, 12h or 30d.")] = "24h",
    state: State = DEFAULT_STATE,
    user_id: Annotated[str | None, Option(help="The operator's id as an end user.")] = None,
) -> None:
    """Print a token for an agent or an operator."""
    lifetime = re.fullmatch(r"([1-9][0-9]{0,8})([smhd]?)", ttl.strip().lower())
    if not lifetime:
        raise BadParameter("write a number and s, m, h or d, such as 12h", param_hint="--ttl")
    if task is not None and not TASK_ID.fullmatch(task):
        raise BadParameter(TASK_ID_RULE, param_hint="--task")
    seconds = int(lifetime[1]) * _UNITS[lifetime[2]]
    is_agents = agent and not (operator or role or user_id)
    if not (is_agents or (operator and role and not (agent or task))):
        raise BadParameter("give --agent NAME [--task ID], or --operator NAME --role ROLE")
    had_secret = (secret := state / SECRET_FILE).exists()
    tokens = Tokens(load_keyring(state, create=True))
    if secret.exists() and not had_secret:
        print(
            f"Created a new secret in {secret}. A gateway that has another secret will refuse "
            "this token; for that one, pass its folder as --state, or set its MAF_SECRET.",
            file=sys.stderr,
        )
    if operator and role:
        print(tokens.for_operator(operator, role, seconds, user_id))
    else:
        print(tokens.for_agent(str(agent), seconds, task))


def demo(
    serve: Annotated[bool, Option("--serve", help="Stay up, and print commands to try.")] = False,
) -> None:
    """Guard some sample tools with a real gateway, and show what it does to each call."""
    from maf_gateway.demo.scenarios import run_demo

    asyncio.run(run_demo(stay=serve))
