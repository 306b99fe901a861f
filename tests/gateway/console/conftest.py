import re
from html import unescape
from urllib.parse import urlencode

import pytest

POLICY = """
tools:
  - name: get_customer
    endpoint: $TOOL/customer
    permission_level: 3
    circuit: {failures: 2}
  - name: pay
    description: Pays a supplier.
    endpoint: $TOOL/pay
    permission_level: 4
    impact: args.amount
    approval_threshold: 100
    rollback: {tool: take_back, arguments: {id: result.number}}
  - {name: take_back, endpoint: $TOOL/take_back, permission_level: 4}
  - {name: wire, endpoint: $TOOL/wire, permission_level: 4, approvals_required: 2}
  - {name: bonus, endpoint: $TOOL/bonus, permission_level: 4, approvers: [li]}
  - name: mail
    endpoint: $TOOL/mail
    permission_level: 2
    input_schema: {to: string}
    requires: [get_customer]
    trusted_arguments: [to]
agents:
  - {name: clerk, level: 4, tools: [get_customer, pay, wire, bonus, mail]}
  - {name: bot, level: 5, tools: [get_customer, pay], autonomy: {bad_in_a_row: 2}}
  - {name: intern, level: 2, tools: [get_customer]}
approvals: {max_pending: 30}
"""


def calls_in(reply):
    return re.findall(r'scope="row"><a href="/console/calls/(\w+)"', reply.text)


def arrows_in(reply):
    return re.findall(r'class="edge \w+">\s*<title>(.*?)</title>', reply.text)


def cards_in(reply):
    return re.findall(r'data-approval="(\w+)"', reply.text)


@pytest.fixture
def policy(tool):
    tool.answers["/customer"] = {"email": "mia@example.com"}
    return POLICY


@pytest.fixture
async def gateway(lab, policy):
    return await lab.start(policy)


@pytest.fixture
async def embedded(embedded_lab, policy):
    return await embedded_lab.start(policy)


class ConsoleClient:
    """An operator who uses the console through plain HTTP."""

    def __init__(self, gateway):
        self.gateway, self.cookie, self.form_key = gateway, "", ""

    async def send(self, method, path, body=None, **headers):
        path = path.partition("#")[0]
        url = f"{self.gateway.admin_url}/console/{path.removeprefix('/console/')}"
        headers = {"Cookie": self.cookie} | {k.replace("_", "-"): v for k, v in headers.items()}
        reply = await self.gateway.send(method, url, None, body, headers, allow_redirects=False)
        reply.words = " ".join(unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())
        return reply

    async def get(self, path):
        return await self.send("GET", path)

    async def post(self, path, headers=None, **form):
        body = urlencode({"form_key": self.form_key} | form, doseq=True).encode()
        return await self.send("POST", path, body, **headers or {})

    async def submit(self, path, **form):
        """The page that the form leads to."""
        reply = await self.post(path, **form)
        return await self.follow(reply) if reply.status == 303 else reply

    async def follow(self, reply, text=None):
        """A redirect, or the link that has this text."""
        if text is None:
            return await self.get(reply.headers["Location"])
        link = re.search(rf'href="([^"]*)">{re.escape(text)}<', reply.text)
        return link and await self.get(unescape(link[1]))

    async def sign_in(self, token, headers=None, **form):
        reply = await self.post("sign-in", headers, token=token, **form)
        if reply.status == 303:
            self.cookie = reply.headers["Set-Cookie"].partition(";")[0]
            self.form_key = re.search(r'_key" value="(\w+)', (await self.get("approvals")).text)[1]
        return reply


@pytest.fixture
def console_client():
    async def arrive(gateway, role="admin", name="ana"):
        console_client = ConsoleClient(gateway)
        if role:
            await console_client.sign_in(gateway.operator(role, name))
        return console_client

    return arrive
