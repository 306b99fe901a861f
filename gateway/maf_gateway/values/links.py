"""Finds whatever in a text a mail or chat client would turn into a link, or a reader would follow.

The text may be an attacker's. Where clients disagree on a link's end, the longer reading is taken,
so that nothing can be appended to a trusted link.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from publicsuffixlist import PublicSuffixList

CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"

_LABELS = r"(?<![\w-])[\w-]++(?:\.[\w-]++)++"
_SCHEME = (
    r"(?<![a-z0-9+])[a-z0-9+]*+:[/\\]{2}(?=[^\s<>\"`])"
    r"|(?<![a-z])(?:https?|javascript|vbscript):(?=[^\s<>\"`.,;)*])"
    r"|(?<![a-z])data:[a-z]++/"
)
_START = re.compile(rf"(?P<scheme>(?a:{_SCHEME}))|(?P<host>{_LABELS})", re.I)
_END = re.compile(r"[\s<>\"`]|\]\(|\)[,;]?\[|\Z")
_CJK_PUNCTUATION = re.compile("[，。、；：！？（）《》「」【】“”‘’]")
_CJK_BEFORE = re.compile(rf"(?:[\w-]*[{CJK}]|_+|-+)(?=[A-Za-z0-9])")
_CJK_AFTER_HOST = re.compile(rf"(?:\w+://)?[\w.:-]*[A-Za-z0-9](?=[{CJK}][^./@]*\Z)", re.ASCII)
_AFTER_BARE_HOST = re.compile(r"\.?[/\\]|:[0-9]|[?#@:][\w%]")
_REST_OF_MAILBOX = re.compile(r"[\w.+'-]{0,64}@")
_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_TOP_LABEL = re.compile(r"xn--[a-z0-9-]+|[a-z]++(?![0-9])|[^\x00-\x7f]+", re.I | re.ASCII)
_TARGET = re.compile(
    r"""\b(?:href|src|srcset|action|formaction|background|poster)\s{0,20}=\s{0,20}"""
    r"""(?:"([^"]*+)|'([^']*+)|([^\s>]++))|\](?:\(|:)\s{0,20}<?((?:[^\s()<>]++|\([^\s()]*+\))++)""",
    re.I,
)
_LEAVES_THE_PAGE = re.compile(r"(?!mailto:)[a-z][a-z0-9+.-]*:|[/\\]{2}", re.I | re.ASCII)
_IGNORED_IN_TARGET = str.maketrans(dict.fromkeys("\t\r\n"))
_CONTROLS = "".join(map(chr, range(33)))
_CLOSERS = {")": "(", "]": "[", "}": "{"}
_TRAILING = ".,;:!?'*_~…"
_READ_AS_A_LINK = ("com", "net", "org")


def links_in(text: str) -> Iterator[str]:
    for start, end in link_spans(text):
        yield text[start:end]
    # A browser takes an attribute whole, with its spaces and without its line breaks.
    for target in _TARGET.finditer(text):
        link = target[target.lastindex or 0].translate(_IGNORED_IN_TARGET).strip(_CONTROLS)
        if _LEAVES_THE_PAGE.match(link):
            yield link


def link_spans(text: str) -> Iterator[tuple[int, int]]:
    at = token_end = 0
    while found := _START.search(text, at):
        start, at = found.span()
        if found["host"]:
            if before := _CJK_BEFORE.match(text, start, at):
                start = before.end()
            if text.startswith("://", at):
                # In `Done.https://…`, the last label is the scheme of the next link.
                at = max(text.rindex(".", 0, at), start + 1)
            if not _is_host(text, start, at):
                continue
            if not _AFTER_BARE_HOST.match(text, at):
                yield start, _end_of(text, start, at)
                continue
        if token_end < at:
            token_end = next(_END.finditer(text, at)).start()
        end = _end_of(text, start, token_end)
        yield start, end
        at = max(at, end)


def is_top_level_domain(label: str) -> bool:
    found = _TOP_LABEL.match(label)
    # A country may be listed by its second-level domains alone.
    return bool(found and _suffixes().publicsuffix(f"co.{found[0]}"))


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False, only_icann=True)


def _is_host(text: str, start: int, end: int) -> bool:
    name = text[start:end]
    if name[:4].lower() == "www." or _IPV4.fullmatch(name):
        return True
    in_address = start > 1 and text[start - 1] == "@" and text[start - 2].isalnum()
    if _REST_OF_MAILBOX.match(text, end) or (in_address and not _AFTER_BARE_HOST.match(text, end)):
        return False
    _, *labels = name.split(".")
    # The next sentence may follow a link with no space.
    return any(map(is_top_level_domain, labels[-1:])) or any(
        label.lower() in _READ_AS_A_LINK or (not after[0].islower() and is_top_level_domain(label))
        for label, after in pairwise(labels)
    )


def _end_of(text: str, start: int, end: int) -> int:
    """Leaves out the sentence's punctuation, unless user-info could hide behind it."""
    stop = _CJK_PUNCTUATION.search(text, start, end)
    if stop and text.find("@", stop.start(), stop.start() + 256) < 0:
        end = stop.start()
    if start and text[start - 1] == "<" and text.startswith(">", end):
        label = text.find("|", start, end)
        end = label if label > 0 and "@" not in text[label:end] else end
    if host := _CJK_AFTER_HOST.match(text[start:end]):
        return start + host.end()
    unopened = {
        closer: text.count(closer, start, end) - text.count(opener, start, end)
        for closer, opener in _CLOSERS.items()
    }
    while end > start + 1 and ((last := text[end - 1]) in _TRAILING or unopened.get(last, 0) > 0):
        unopened[last] = unopened.get(last, 0) - 1
        end -= 1
    return end
