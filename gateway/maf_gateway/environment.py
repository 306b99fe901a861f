"""All that the checks work with. `test` and `simulate` give them other stores and upstreams."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol

from maf_gateway.audit.spans import Tracer
from maf_gateway.autonomy.breaker import AutonomyBreaker
from maf_gateway.call import Call, Outcome, Sender
from maf_gateway.evaluator import Evaluator
from maf_gateway.handler import RequestHandler
from maf_gateway.inspection.finder import Finder
from maf_gateway.inspection.follow_ups import FollowUps
from maf_gateway.inspection.inspector import Inspector
from maf_gateway.inspection.placeholders import Placeholders
from maf_gateway.inspection.round_trips import RoundTrips
from maf_gateway.metrics import Metrics
from maf_gateway.policy.model import Policy
from maf_gateway.state.approvals import Approvals
from maf_gateway.state.approved_runs import ApprovedRuns
from maf_gateway.state.claims import Claims, Interruptions
from maf_gateway.state.client_results import ClientResults
from maf_gateway.state.impact_totals import ImpactTotals
from maf_gateway.state.journal import Journal
from maf_gateway.state.kill_switches import KillSwitches
from maf_gateway.state.revocations import Revocations
from maf_gateway.state.scopes import Scopes
from maf_gateway.state.stored_ids import StoredIds
from maf_gateway.state.tasks import Tasks
from maf_gateway.state.trust import TrustedValues
from maf_gateway.state.users import Users
from maf_gateway.state.vault import Vault
from maf_gateway.stores import Stores
from maf_gateway.tokens import Tokens
from maf_gateway.upstreams.custom_checks import CheckClient
from maf_gateway.upstreams.echoes import Echoes


class Upstreams(Protocol):
    def sender(self, call: Call) -> Sender:
        """Refuses arguments that cannot be sent. Nothing is sent until the result is called."""

    async def authorize(self, call: Call) -> None:
        """Obtains the user's credentials for the call's upstream, or refuses the call."""


class Environment:
    upstreams: Upstreams
    """Set by whoever builds the environment, since a live one needs the state below."""

    def __init__(
        self,
        policy: Callable[[], Policy],
        stores: Stores,
        tokens: Tokens,
        finder: Finder,
        run: Callable[[Call, Environment], Awaitable[Outcome]],
        tracer: Tracer | None,
    ) -> None:
        """`policy` gives the one now in force. `run` is the pipeline, for inner calls."""
        self.policy, self.stores, self.tokens, self._run = policy, stores, tokens, run
        self.ledger, self.fast, self.clock = stores.ledger, stores.fast, stores.clock
        self.metrics = Metrics()
        self.revocations = Revocations(stores)
        tokens.require_live = self.revocations.require_live
        self.interruptions = Interruptions(stores, tokens)
        self.handler = RequestHandler(stores, tokens, self.metrics, tracer)
        self.handler.on_refusal = self.interruptions.note_refusal
        self.evaluator = Evaluator()
        self.custom_checks, self.echoes = CheckClient(), Echoes()
        self.tasks, self.vault = Tasks(stores), Vault(stores)
        self.users, self.scopes = Users(stores), Scopes(stores)
        self.inspector = Inspector(finder, self.vault, stores.fingerprints)
        self.round_trips, self.placeholders = RoundTrips(stores, finder), Placeholders(stores)
        self.client_results = ClientResults(stores)
        self.follow_ups = FollowUps(stores)
        self.kill_switches = KillSwitches(stores.ledger)
        self.breaker = AutonomyBreaker(stores, self.kill_switches, self.metrics)
        self.trusted_values = TrustedValues(stores)
        self.approvals = Approvals(stores, self.tasks, self.revocations)
        self.approved_runs = ApprovedRuns(stores)
        self.stored_ids = StoredIds(stores)
        self.impact_totals = ImpactTotals(stores)
        self.claims, self.journal = Claims(stores, self.interruptions), Journal(stores)

    def run(self, call: Call) -> Awaitable[Outcome]:
        return self._run(call, self)
