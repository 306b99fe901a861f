"""Whatever part of a result a framework shows its model, the model can find the next page."""

import json
import re

import pytest
from aiohttp import web

from compat import programs
from tests.support.mock_model import completion

POLICY = """
models:
  - {name: gpt-4o, base_url: $TOOL/v1, api_key: providers-key}
tools:
  - name: orders
    endpoint: $TOOL/orders
    method: GET
    permission_level: 1
    input_schema: {page: optional_integer}
agents:
  - {name: bot, level: 2, tools: [orders], models: [gpt-4o]}
"""


@pytest.mark.parametrize("example", programs.EXAMPLES, ids=lambda file: file.stem)
async def test_a_model_follows_the_link_of_a_list_and_of_an_object(embedded_lab, tool, example):
    def orders(seen):
        page = int(seen.request.query.get("page", 1))
        link = {"Link": f'<?page={page + 1}>; rel="next"'} if page < 3 else {}
        return web.json_response({"ids": [page]} if page == 2 else [page], headers=link)

    def model(seen):
        results = [m["content"] for m in seen.json["messages"] if m["role"] == "tool"]
        if not results:
            return completion(seen, calls=[("orders", {})])
        shown = json.dumps(results[-1]).replace("\\", "")
        if link := re.search(r'"tool": ?"(\w+)", ?"arguments": ?(\{.*?\})', shown):
            return completion(seen, calls=[(link[1], json.loads(link[2]))])
        return completion(seen, "That is all.")

    tool.answers |= {"/orders": orders, "/v1/chat/completions": model}
    gateway = await embedded_lab.start(POLICY)
    finished = await programs.run(
        *(programs.PYTHON, example, "ticket-7", "List the orders."),
        folder=embedded_lab.folder,
        MAF_GATEWAY_URL=gateway.url,
        MAF_TOKEN=gateway.token("bot"),
    )
    assert (finished.status, finished.output) == (0, "That is all.\n"), finished.errors
    targets = [seen.target for seen in tool.at("/orders")]
    assert targets == ["/orders", "/orders?page=2", "/orders?page=3"]
