"""The requests in progress on this replica, so that a client can cancel its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from maf_gateway.admission.tickets import Ticket, current_ticket
from maf_gateway.api.mcp.clients import Client
from maf_gateway.api.mcp.envelope import Message


class Cancellations:
    def __init__(self) -> None:
        self._tickets: dict[Hashable, set[Ticket]] = {}

    @contextmanager
    def allowing(self, client: Client, message: Message) -> Iterator[None]:
        """In the newest revision a client cancels by leaving. In the others, that means nothing."""
        key, ticket = client.request_key(message.id), current_ticket()
        ticket.cancels_by_leaving = message.stateless
        tickets = self._tickets.setdefault(key, set())
        tickets.add(ticket)
        try:
            yield
        finally:
            tickets.remove(ticket)
            if not tickets:
                del self._tickets[key]

    def cancel(self, client: Client, number: int | str) -> None:
        """Clients that share a token and have no session may use one id for different calls."""
        if len(tickets := self._tickets.get(client.request_key(number), ())) == 1:
            next(iter(tickets)).cancel()
