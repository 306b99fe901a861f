"""One call, made through each of the APIs for tools."""


async def by_every_api(gateway, name, arguments, method, path, body=None, content_type=None):
    """The audit's records of /v1/tools, /mcp and /proxy/s, in that order."""
    await gateway.call(name, arguments)
    params = {"name": name, "arguments": arguments}
    await gateway.post(
        "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    )
    headers = {"Content-Type": content_type} if content_type else {}
    await gateway.send(method, f"{gateway.url}/proxy/s{path}", gateway.token("bot"), body, headers)
    return [record for record in await gateway.audit() if record["kind"] == "call"][-3:]
