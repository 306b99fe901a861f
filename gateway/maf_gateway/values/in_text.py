"""The typed values in a free text: those that it carries, and those that it vouches for."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

import regex

from maf_gateway.values.links import CJK, is_top_level_domain, links_in
from maf_gateway.values.spellings import Whole, web_link, whole
from maf_pii import Scanner, canonical
from maf_pii.encodings import base64_text

URL = "url"

_MAILBOX = rf"(?![{CJK}])[\w.!#$%&'*+/=?^`{{|}}~-]"
_EMAIL = re.compile(
    rf"(?<!{_MAILBOX})((?:{_MAILBOX})*+)@([\w-]++(?:\.[\w-]++)++|\[[\w:.]{{7,50}}\])"
)
_AFTER_DOMAIN = re.compile(rf"(?<=[A-Za-z])(?:[{CJK}][^.]*|[_-]+)\Z")
_BEFORE_MAILBOX = "'*_~`{|."
# No checksum is asked for, since a reader would mend a wrong one.
_IBAN = re.compile(
    r"(?<![A-Za-z0-9])[A-Za-z]{2}[0-9]{2}(?:[ .-]{0,2}[A-Za-z]{4})?"
    r"(?:[ .-]{0,2}(?:[0-9]|[A-Z](?=[A-Z]{0,3}[0-9]))){7,30}+(?:[A-Z]{1,3})?(?![A-Za-z0-9])"
)
_FEWEST_IBAN_DIGITS = 11
_UNSEEN = regex.compile(
    r"\p{Default_Ignorable_Code_Point}|<!--[^>]{0,256}>|\\(?=[.@:/_-])|\*"
    r"|</?(?:b|em|font|i|span|strong|u|wbr)\b[^<>]{0,256}>",
    regex.I,
)
_DOT = re.compile(
    r" ?[\[({] ?(?:\.|dot) ?[\])}] ?| dot (?=(?:com|net|org)\b)|%2e|(?<=[a-z0-9])。(?=[a-z])", re.I
)
_AT = re.compile(r" ?[\[({] ?(?:@|at) ?[\])}] ?|%40", re.I)
# As ASCII, these would join a link to the Chinese that follows it.
_ENDS_A_CLAUSE = re.compile(rf"[，；：！？（）](?=[{CJK}])")
_NEXT_SENTENCE = re.compile(rf"(?<=[a-z0-9/])(?:\.[A-Z][a-z]*(?:'[a-z]+)?|[{CJK}].*)\Z")


class Mention(NamedTuple):
    written: str
    value: Whole


def carried_by(text: str, types: Collection[str], scanner: Scanner) -> Iterator[Mention]:
    """Also those that appear once the text is decoded or rendered, or read by a person."""
    if len(text) >= base64_text.MIN_LENGTH and (decoded := base64_text.decode(text)):
        text = decoded.text
    plain: dict[Mention, None] = {}
    for mention in _mentions(text, types, scanner):
        if mention not in plain:
            plain[mention] = None
            yield mention
    if (rendered := _rendered(text)) != text:
        seen = {mention.value for mention in plain}
        for written, _ in plain:
            if (other := _rendered(written)) != written:
                seen.update(mention.value for mention in _mentions(other, types, scanner))
        yield from (one for one in _mentions(rendered, types, scanner) if one.value not in seen)


def vouched_in(text: str, types: Collection[str], scanner: Scanner) -> Iterator[Mention]:
    """Nothing is decoded: whoever writes `evil[.]com` means that nobody should go there."""
    for written, value in _mentions(text, types, scanner):
        if value.type not in (URL, "email"):
            yield Mention(written, value)
            continue
        for reading in _readings(written):
            if value.type != URL:
                yield Mention(reading, whole(reading))
            elif link := web_link(reading):
                yield from (Mention(reading, one) for one in link.vouches_for())


def _readings(written: str) -> list[str]:
    """The next sentence may follow with no space, as in `www.example.com.Then`."""
    if not (found := _NEXT_SENTENCE.search(written)):
        return [written]
    shorter = written[: found.start()]
    host, has_path, _ = shorter.rpartition("://")[2].partition("/")
    if has_path:
        return [written, shorter]
    if not ("." in host and is_top_level_domain(host.rpartition(".")[2])):
        return [written]
    # Somebody may own `com.today`.
    return [shorter] if is_top_level_domain(found[0].lstrip(".")) else [written, shorter]


def _mentions(text: str, types: Collection[str], scanner: Scanner) -> Iterator[Mention]:
    links = set[str]()
    if URL in types:
        for written in links_in(text):
            links.add(written)
            link = web_link(written)
            yield Mention(written, link.whole if link else Whole(URL, written))
    # What a link holds is judged with the link.
    in_links = {address for link in links if "@" in link for address in _addresses(link)}
    for address in _addresses(text) if "email" in types and "@" in text else ():
        if address not in in_links:
            value = whole(address)
            yield Mention(address, value if value.type else Whole("email", address))
    if set(types) <= {URL, "email"}:
        return
    checked = set[int]()
    for start, end, found_type in scanner.spans(text):
        if found_type in types and found_type != "email":
            checked.add(start)
            yield Mention(
                text[start:end], Whole(found_type, canonical(found_type, text[start:end]))
            )
    for iban in _IBAN.finditer(text) if "iban" in types else ():
        if iban.start() not in checked and sum(map(str.isdigit, iban[0])) >= _FEWEST_IBAN_DIGITS:
            yield Mention(iban[0], Whole("iban", canonical("iban", iban[0].replace(".", ""))))


def _addresses(text: str) -> Iterator[str]:
    for found in _EMAIL.finditer(text):
        mailbox, domain = found[1].lstrip(_BEFORE_MAILBOX), _AFTER_DOMAIN.sub("", found[2])
        last = domain.rpartition(".")[2]
        # With no mailbox, it is a quoted one's domain, or a handle such as @ana.lopez.
        if is_top_level_domain(last) or (mailbox and not last[:1].isdigit()) or domain[0] == "[":
            yield f"{mailbox}@{domain}"


def _rendered(text: str) -> str:
    text = _ENDS_A_CLAUSE.sub(" ", html.unescape(text))
    text = _UNSEEN.sub("", unicodedata.normalize("NFKC", text))
    return _AT.sub("@", _DOT.sub(".", text))
