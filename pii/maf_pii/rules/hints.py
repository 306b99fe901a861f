"""Derives a hint about a value from its field name and the other fields of its record.

A hint is the name of a type or one of the constants below. It can confirm a doubtful value as a
finding, or rule it out. It never rules out a value with a valid check digit.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from maf_pii.findings import OPTIONAL_TYPES
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import plain
from maf_pii.rules.wordlists.field_names import FIELD_WORDS

NONE = ""
REFERENCE = "reference"  # an order number, a count or a time: digits that identify no person
VERSION = "version"
THING = "thing"  # a product, file or place, or its name
SOMEONE = "someone"  # a person's record, or perhaps a name
NAME = "name"  # the name of a person or a thing; the neighbouring fields decide
NAME_OF_SOMEONE = "name of someone"
VALUE = "value"  # a sibling field may say what kind of value
TOKEN = "token"  # a secret if it looks like one
LOCALITY = "locality"  # a city or postcode: part of an address when beside a street
AUTHORIZATION = "authorization"  # a credential, or the id of a payment's authorization
OPERATOR = "operator"  # a driver or a client, which may be a person or a program
SUBJECT = "subject"  # a line of text, or a reference to the person that a record is about
PERMISSIONS = "permissions"  # its keys name what is permitted, such as `secrets`
AMBIGUOUS_HINTS = frozenset({NAME, VALUE, LOCALITY, AUTHORIZATION, OPERATOR})
# These neither confirm nor rule out a value of a default type.
NEUTRAL_HINTS = frozenset({NONE, SUBJECT, PERMISSIONS, "bank_account"})


# A key that ends in one of these means what it would without it.
_FILLERS = frozenset({"number", "num", "no", "nr", "nbr", "list", "info", "detail", "data", "str"})
_HAN_FILLER = lazy(r"(?:号码|信息|列表|[0-9]+)\Z")
# Beneath `phone`, these are phone numbers too; and so on for the other types.
_PARTS = frozenset(
    """number num no value text raw formatted full primary secondary home work office business
    personal main other current previous old new e164 national international line first last given
    family middle plain""".split()  # noqa: SIM905
)
_NAME_PARTS = ("first", "last", "given", "family")
# STRIPE_KEY is a credential. In lower case, such a name is more often an index or a path.
_KEY_VARIABLE = lazy(
    r"[A-Z]_KEY\Z(?<!PRIMARY_KEY)(?<!FOREIGN_KEY)(?<!PUBLIC_KEY)(?<!CACHE_KEY)(?<!SORT_KEY)"
    r"(?<!PARTITION_KEY)(?<!OBJECT_KEY)(?<!ROUTING_KEY)(?<!IDEMPOTENCY_KEY)"
)
_PAGING = lazy(r"pag(?:e|ing|ination)|cursor|next|continuation")
# These make "tokens" a language model's unit.
_COUNTS = frozenset(
    "budget cache cached completion input max min num output prompt reasoning total".split()  # noqa: SIM905
)
_DONE_BY = lazy(
    r"(?:(?:review|request|submitt|report|receiv|prepar|authori[sz]|verifi|book|sign|refer+|handl"
    r"|edit|upload|open|clos|resolv|inspect|witness|own|acknowledg|answer|assign|cancell?|chang|check|claim"
    r"|complet|confirm|delet|deliver|enter|invit|issu|merg|perform|post|process|publish|record"
    r"|reject|remov|shar)ed(?: off)?|sent|paid|written) by\Z|\bassigned\Z"
)
_KEY_WORD = lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|(?<=[eE])164|(?<=[vV])[46]|[^\W\d_]+")
_INHERITED = frozenset(
    {"phone", "id_card", "credit_card", "address", "person", "secret", VERSION, *OPTIONAL_TYPES}
)

MAX_KEY_LENGTH = 64


def _lookup(words: list[str]) -> str:
    for size in range(min(len(words), 3), 0, -1):
        tail = "".join(words[-size:])
        for form in (tail, tail.removesuffix("s"), tail.removesuffix("es")):
            if form in FIELD_WORDS:
                return FIELD_WORDS[form]
    return NONE


def _han_hint(key: str) -> str:
    for form in (key, _HAN_FILLER.sub("", key)):
        for at in range(max(0, len(form) - 5), len(form)):
            if hint := FIELD_WORDS.get(form[at:]):
                return _name_hint(_han_hint(form[:at])) if hint == NAME and at else hint
    return NONE


def _name_hint(owner: str) -> str:
    if owner in (SOMEONE, OPERATOR, "person", "credit_card", "address"):
        return NAME_OF_SOMEONE
    return THING if owner in (THING, REFERENCE, LOCALITY, VERSION, "secret", TOKEN) else NAME


def _owner_hint(words: list[str]) -> str:
    return _lookup(words) or (SOMEONE if _DONE_BY.search(" ".join(words)) else NONE)


@lru_cache(maxsize=4096)
def key_hint(key: str, parent: str = NONE) -> str:
    """Return the hint for a key of up to MAX_KEY_LENGTH characters, given its parent's hint."""
    key = plain(key)
    if _KEY_VARIABLE.search(key):
        return _lookup(key.lower().split("_")) or TOKEN
    if not key.isascii() and (hint := _han_hint(key.lower().strip())):
        return _name_hint(parent) if hint == NAME else hint
    words = [word.lower() for word in _KEY_WORD.findall(key)]
    if words and _PARTS.issuperset(words):
        if parent in (NAME, NAME_OF_SOMEONE, SOMEONE) and words[0] in _NAME_PARTS:
            return "person"
        if parent in _INHERITED or parent in (NAME, NAME_OF_SOMEONE, TOKEN):
            return parent
        if words == ["number"]:
            return VALUE
    hint = _lookup(words)
    while not hint and words and words[-1].removesuffix("s") in _FILLERS:
        words.pop()
        hint = _lookup(words)
    if not hint and len(words) > 1 and words[-1] in _PARTS:
        hint = _lookup(words[:-1])
    if not hint and _DONE_BY.search(" ".join(words)):
        return SOMEONE
    if words[-2:] in (["user", "name"], ["user", "names"]):
        # `user_name` holds a login as often as a name. `resolved_by_user_name` holds a name.
        return NAME_OF_SOMEONE if _owner_hint(words[:-2]) == SOMEONE else SOMEONE
    if hint == NAME:
        if words == ["display"] and parent == SUBJECT:
            return NAME_OF_SOMEONE
        return _name_hint(parent if words[0] in ("name", "display") else _owner_hint(words[:-1]))
    if hint == "secret" and parent == PERMISSIONS:
        return TOKEN
    if hint == TOKEN and words[-1] == "tokens" and not _COUNTS.isdisjoint(words):
        return REFERENCE
    if hint == TOKEN and (parent == REFERENCE or _PAGING.search("".join(words))):
        return REFERENCE
    return hint or (REFERENCE if _PAGING.fullmatch("".join(words)) else NONE)


_PERSONAL_KEY = lazy(r"birth|^dob$|^age$|gender|^sex$|salary|job_?title|性别|年龄|出生|生日")
_PRODUCT_KEY = lazy(r"sku|price|stock|brand|qty|quantity|isbn|价格|单价|库存|规格")
_STREET_KEY = lazy(r"street|\Aline|\Aaddress|(?:ing|home)_?address|街道|详细地址")
_SOFTWARE_KEY = lazy(
    r"(?i)semantic_?version|information_?ur[il]|\Arules\Z|redirect_?ur|\Aoptions\Z"
)
_REFERENCE_TO_SOMEONE = lazy(r"(?:\A|/)(?:Patient|Practitioner|RelatedPerson|Person)(?:[/?]|\Z)")
# An API's objects have ids such as `iauth_1Abc78B7WZ01`. Its keys have other prefixes.
_OBJECT_ID = lazy(
    r"(?![a-z]*(?:k|key|tok|token|pat|api|sec|secret|live)_)[a-z]{2,8}_[A-Za-z0-9]{8,28}"
)
_NAMING_KEYS = ("name", "key", "field", "label", "type", "system", "Name", "Key")
# The codes of HL7's table 0203 for the identifiers of a person.
_IDENTIFIER_CODES = {
    **dict.fromkeys(("SS", "DL", "PPN", "NI", "TAX", "MR", "MA", "MC", "MI"), "id_card"),
    **dict.fromkeys(("HC", "JHN", "CZ", "PRC", "DP"), "id_card"),
    "BA": "bank_account",
    "BC": "credit_card",
}
_MAX_SIBLINGS = 32


def _stated_type(statement: object) -> str:
    """Return the hint that a name, a system's URI or a FHIR CodeableConcept gives."""
    if isinstance(statement, str):
        name = statement[-256:].rpartition("/")[2]
        return key_hint(name) if len(name) <= MAX_KEY_LENGTH else NONE
    if not isinstance(statement, dict):
        return NONE
    codings = statement.get("coding")
    for coding in codings[:4] if isinstance(codings, list) else ():
        code = coding.get("code") if isinstance(coding, dict) else None
        if isinstance(code, str) and code in _IDENTIFIER_CODES:
            return _IDENTIFIER_CODES[code]
    text = statement.get("text")
    return _stated_type(text) if isinstance(text, str) else NONE


def _value_hint(record: Mapping[str, object]) -> str:
    for key in _NAMING_KEYS:
        context = _stated_type(record.get(key))
        if context in _INHERITED or context in (TOKEN, NAME_OF_SOMEONE):
            return context
        if context == AUTHORIZATION:
            return TOKEN
    return NONE


def _values_with(hint: str, record: Mapping[str, object]) -> list[object]:
    fields = islice(record.items(), _MAX_SIBLINGS)
    return [value for key, value in fields if len(key) <= MAX_KEY_LENGTH and key_hint(key) == hint]


def _is_object_id(value: object) -> bool:
    return isinstance(value, str) and _OBJECT_ID.fullmatch(value) is not None


def _is_software(value: object) -> bool:
    return isinstance(value, dict) and any(map(_SOFTWARE_KEY.search, islice(value, _MAX_SIBLINGS)))


def disambiguate(hint: str, record: Mapping[str, object]) -> str:
    """Resolve one of AMBIGUOUS_HINTS from the record that holds the field."""
    if hint == VALUE:
        return _value_hint(record)
    if hint in (AUTHORIZATION, OPERATOR):
        # The hint covers each such field of the record, so all of them must be seen to be harmless.
        values = _values_with(hint, record) if len(record) <= _MAX_SIBLINGS else []
        if hint == AUTHORIZATION:
            return REFERENCE if values and all(map(_is_object_id, values)) else TOKEN
        return THING if values and all(map(_is_software, values)) else SOMEONE
    if hint == NAME and "display" in record:
        target = record.get("reference", record.get("type"))
        if isinstance(target, str) and _REFERENCE_TO_SOMEONE.search(target[:256]):
            return NAME_OF_SOMEONE
    login = record.get("login", record.get("username"))
    if hint == NAME and isinstance(login, str) and login == record.get("name") and login.islower():
        return THING
    keys = [key.lower() for key in islice(record, _MAX_SIBLINGS) if len(key) <= MAX_KEY_LENGTH]
    hints = set(map(key_hint, keys))
    if hint == LOCALITY:
        beside_street = any(map(_STREET_KEY.search, keys))
        return LOCALITY if beside_street else THING
    if not hints.isdisjoint(("email", "phone", "id_card")) or any(map(_PERSONAL_KEY.search, keys)):
        return NAME_OF_SOMEONE
    if any(map(_PRODUCT_KEY.search, keys)):
        return THING
    # A host has an address too, written as one word.
    address = record.get("address")
    postal = isinstance(address, dict | list) or (isinstance(address, str) and " " in address)
    return SOMEONE if postal else NAME
