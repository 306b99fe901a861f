"""What the rules cost on a gateway's call: `python -m benchmarks.pii.hot_path`."""

import random
import statistics
import time
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
from stdnum import luhn
from stdnum.iso7064 import mod_11_2

from benchmarks.mock_servers import result_for
from maf_pii import Finding, Scanner

_CALLS = 2000
_ROUNDS = 9


def _digits(rng: random.Random, count: int) -> str:
    return "".join(rng.choices("0123456789", k=count))


def _customer(rng: random.Random, *, chinese: bool) -> dict[str, Any]:
    card = "4" + _digits(rng, 14)
    if chinese:
        resident = f"11010519{rng.randint(50, 99)}0{rng.randint(1, 9)}15{_digits(rng, 3)}"
        phone, national_id = (
            "138" + _digits(rng, 8),
            resident + mod_11_2.calc_check_digit(resident),
        )
    else:
        phone = f"+1 212 {rng.randint(200, 999)} {_digits(rng, 4)}"
        national_id = "-".join(str(rng.randint(*r)) for r in ((100, 665), (10, 99), (1000, 9999)))
    return {
        "order_id": f"ORD-2026-{_digits(rng, 6)}",
        "email": "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=10)) + "@example.com",
        "phone": phone,
        "card": card + luhn.calc_check_digit(card),
        "national_id": national_id,
        "status": rng.choice(["shipped", "pending", "refunded"]),
        "sku": f"SKU-{_digits(rng, 5)}-XL",
        "quantity": rng.randint(1, 9),
        "amount": rng.randint(100, 99999) / 100,
        "currency": "USD",
        "created_at": f"2026-03-{rng.randint(10, 28)}T{rng.randint(10, 23)}:15:00Z",
        "updated_ms": 1760000000000 + rng.randrange(10**9),
        "paid": True,
        "coupon": None,
        "channel": "web",
        "warehouse": "north-2",
        "note": "Leave the parcel at the front desk if nobody answers",
        "weight_kg": rng.randint(1, 400) / 10,
    }


def result(rng: random.Random) -> dict[str, Any]:
    """About 1 KB in 40 fields, with 8 sensitive values that no other result has."""
    return {
        "request_id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
        "page": 1,
        "total": 2,
        "orders": [_customer(rng, chinese=True), _customer(rng, chinese=False)],
    }


def gateway_result(rng: random.Random) -> Any:
    """What the tool answers in the gateway's benchmark."""
    return msgspec.json.decode(result_for(rng.randrange(10**7)))


def arguments(rng: random.Random) -> dict[str, Any]:
    return {"shop": "north", "date_range": f"2026-03-{rng.randint(10, 28)}"}


def _redact(finding: Finding) -> str:
    return "<REDACTED>"


def microseconds(make: Callable[[random.Random], Any], expected: int) -> float:
    """Return the median CPU time to scan, read every finding and mask once."""
    scanner = Scanner()
    rng = random.Random(0)
    rounds = []
    for _ in range(_ROUNDS):
        values = [msgspec.json.decode(msgspec.json.encode(make(rng))) for _ in range(_CALLS)]
        seen = 0
        started = time.process_time()
        for value in values:
            scan = scanner.scan(value)
            seen += len([(found.type, found.canonical, found.path) for found in scan.findings])
            scan.mask(_redact)
        rounds.append((time.process_time() - started) / _CALLS * 1e6)
        if seen != expected * _CALLS:
            raise RuntimeError(f"found {seen} values, not {expected * _CALLS}")
    return statistics.median(rounds)


def main() -> None:
    for name, make in (("The gateway benchmark's result", gateway_result), ("Two orders", result)):
        size = len(msgspec.json.encode(make(random.Random(0))))
        print(f"{name}, {size} bytes with 8 values: {microseconds(make, 8):.1f} µs")
    print(f"Two clean arguments: {microseconds(arguments, 0):.1f} µs")


if __name__ == "__main__":
    main()
