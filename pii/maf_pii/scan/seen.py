"""What a walk left unmasked, and a quick check of which findings may be repeated in it."""

from collections.abc import Sequence
from typing import Any

import msgspec

from maf_pii.findings import Finding, Hit
from maf_pii.normalization import normalize
from maf_pii.scan.detector import without
from maf_pii.scan.known import bare_words

# A number is looked for by its last digits, which do not depend on how it is written.
TAIL = 7
# Past this many values, looking for each in turn costs more than listing what the text holds.
_FEW = 64
_NOT_A_DIGIT = bytes(set(range(256)) - set(b"0123456789\n"))
_CHUNK = 1 << 16


class Seen(msgspec.Struct, gc=False):
    clean: list[str]
    """The strings with no hits."""
    searched: list[tuple[str, list[Hit]]]
    """The strings with some."""
    records: list[dict[str, Any]]
    """Their keys may have been cached, and so be in neither list. No such key holds a number."""

    def clean_texts(self) -> set[str]:
        return set(self.clean).union(*self.records)

    def suspects(self, findings: Sequence[Finding]) -> list[Finding]:
        """Return the findings of which a part is unmasked somewhere. This is on the hot path."""
        is_many = len(findings) > _FEW
        rest = "\n".join(set(self.clean) if is_many else self.clean)
        if self.searched:
            rest += "".join(["\n" + without(text, hits, " ") for text, hits in self.searched])
        if not rest.isascii() or "\\" in rest:
            rest = normalize(rest).text.encode("utf-8", "replace").decode()
        digits = rest.encode().translate(None, _NOT_A_DIGIT).decode()
        has_at_sign = "@" in rest
        numbers = []
        others = []
        for finding in findings:
            if finding.type == "email":
                if has_at_sign:
                    others.append(finding)
                continue
            # A check character may be a letter.
            value = finding.canonical
            if not ((tail := value[-TAIL:]).isdigit() or (tail := value[-TAIL - 1 : -1]).isdigit()):
                others.append(finding)
            elif is_many or tail in digits:
                numbers.append((tail, finding))
        if not (numbers or others):
            return []
        others += [finding for tail, finding in numbers if len(tail) < TAIL]
        tails = _tails_in(digits, {tail for tail, _ in numbers})
        return [finding for tail, finding in numbers if tail in tails] + self._by_word(others, rest)

    def _by_word(self, findings: list[Finding], rest: str) -> list[Finding]:
        if not findings:
            return []
        rest += "\n" + normalize("\n".join(set().union(*self.records))).text
        by_value = {(finding.type, finding.text): finding for finding in findings}
        words = {value: _telling_words(finding) for value, finding in by_value.items()}
        wanted = set[str]().union(*words.values())
        if (
            len(wanted) <= _FEW
            and rest.isascii()
            and not any(map(rest.lower().__contains__, wanted))
        ):
            return []
        present = set()
        start = 0
        while start < len(rest):
            end = rest.find("\n", start + _CHUNK) + 1 or len(rest)
            present |= wanted.intersection(bare_words(rest[start:end]))
            start = end
        return [one for one in findings if not present.isdisjoint(words[one.type, one.text])]


def _tails_in(digits: str, tails: set[str]) -> set[str]:
    numbers = set(digits.split("\n")) if tails else ()
    return tails.intersection(
        number[at : at + TAIL] for number in numbers for at in range(len(number) - TAIL + 1)
    )


def _telling_words(finding: Finding) -> list[str]:
    """Return the words of a value of which a repeat would leave at least one unmasked."""
    text = finding.text.partition("@")[0] if finding.type == "email" else finding.text
    words = bare_words(normalize(text).text)
    return [word for word in words if len(word) > 2] or words
