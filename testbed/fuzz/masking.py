"""The target for maf_pii by itself."""

from __future__ import annotations

import json

from maf_pii import Known, ScanError, Scanner, partial
from testbed.fuzz import samples
from testbed.fuzz.choices import TEXTS, Choices
from testbed.fuzz.harness import PLANTS, Harness, require

_PHRASES = (
    *("Dear Ms Ana Lopez,", "张伟的手机号是13800138000", "+1 (415) 555-0132 ext. 7", "password: "),
    *("221B Baker Street, London NW1 6XE", "北京市朝阳区建国路88号", "11010519491231002X", "ssn="),
    *("https://a:b@h.example/?token=abc123def456", "2001:db8::1", "a%40b.example", "name,phone\n"),
    *("-----BEGIN PRIVATE KEY-----\n", "| name | tel |\n|-|-|\n", "a***@b.example", "<PHONE>"),
    *("Authorization: Bearer ", "x [at] y [dot] com", "\\u0040", "&#64;", "ＡＢ＠ｃ．ｃｏｍ", "ﬃ"),
)
# The gateway reads no lone surrogate, and masking refuses one.
_WORDS = (*_PHRASES, *_PHRASES, *(text for text in TEXTS if text.isprintable() or text < "\ud800"))
_KEYS = ("name", "phone", "password", "address", "id", "card", "columns", "姓名", "token", "url")
_SHARED = Scanner()


async def masking(_: Harness, choose: Choices) -> None:
    plant = choose.of(PLANTS)
    text = "".join(choose.of(_WORDS) + choose.of(("", " ")) for _ in range(choose.below(6)))
    text = choose.mutate_text(text, one_in=2, words=_WORDS)
    value = choose.of(
        (
            choose.within(text, plant),
            {choose.of(_KEYS): choose.within(text, plant)},
            choose.planted(samples.RECORD | {choose.of(_KEYS): text}, plant),
            json.dumps(choose.planted({choose.of(_KEYS): [text]}, plant)),
        )
    )
    known = Known([("person", text[:20])]) if choose.one_in(4) else None
    try:
        scan = _SHARED.scan(value, known=known)
        masked = scan.mask(lambda finding: f"<{finding.type.upper()}>")
        scan.mask(lambda finding: partial(finding.type, finding.text))
    except ScanError as error:
        require("failed with" not in str(error), str(error))
        return
    json.loads(masked)
    require(plant.encode() not in masked, f"{plant} was not masked")
    fresh = Scanner().scan(value, known=known).findings
    require(list(fresh) == list(scan.findings), "a scan depends on earlier scans")
