"""Context words that indicate whether a candidate in English prose is a person's name."""

import re

from maf_pii.rules.rule import any_of

_RELATIONS = any_of(
    """mother father mom mum dad parent son daughter kid child baby brother sister sibling wife
    husband spouse partner fiance fiancee boyfriend girlfriend ex uncle aunt cousin niece nephew
    grandma grandpa grandmother grandfather grandson granddaughter friend buddy neighbor neighbour
    roommate boss colleague coworker assistant secretary teacher student doctor nurse dentist lawyer
    landlord tenant owner founder author writer singer actor actress artist director coach captain
    president minister senator governor mayor officer detective guy man woman lady boy girl patient
    customer guest driver spokesman spokeswoman"""
)
_SPEAKS = any_of(
    """said says told tells asked asks replied replies wrote writes added adds explained explains
    warned warns noted argued argues insisted admitted admits claimed recalled recalls whispered
    shouted mentioned suggested complained"""
)
_ACTIONS = any_of(
    """called phoned emailed texted spoke speaks talks talked thinks thought believes wants wanted
    knows knew lives lived died married divorced met spent worked agreed loves loved likes liked
    hates hated feels felt smiled laughed cried sang sings plays played scored won studied studies
    graduated grew resigned retired quit joined left arrived arrives came comes went goes visited
    promised decided forgot bought paid owes gave began taught teaches drove drives signed approved
    looks seems deserves"""
)
_GREETS = any_of(
    """hi hey hello dear bye thanks thank_you sorry welcome congrats congratulations birthday luck
    job morning night love poor mr mrs ms miss dr"""
)
_MEETS = any_of(
    """ask asked tell told met meet thank call called email emailed ping text invite invited marry
    married remind cc starring featuring feat ft interviewed hired according_to thanks_to call_me
    calls_me know_me_as go_by goes_by it's_me fan_of message_from heard_from belongs_to
    spoke_to spoke_with speak_to speak_with talk_to talked_to met_with lunch_with assigned_to
    ask_for on_behalf_of"""
)
_MADE = any_of(
    "written directed signed made sung played painted composed reviewed approved posted sent led"
)
_ADDRESSES = r"(?:can|could|would|will|do|did|are|have) (?:you|u)|you|your|please|thanks|what|I"

_BEFORE = re.compile(
    rf"(?i)(?:\b(?:{_GREETS} ?[,.]?|{_MEETS},?|{_RELATIONS}s?[,:]?|{_MADE} by)"
    rf"|[\"”] ?{_SPEAKS}|\b(?:you|him|her|me) (?:and|&)|(?<![\w.])(?-i:[A-Z])\.) \Z"
)
_AFTER = re.compile(
    rf"(?: (?:also|just|never|always|then|has|had|really))? (?:{_SPEAKS}|{_ACTIONS})\b|,? who\b"
    rf"| ?' ?s (?:{_RELATIONS}|birthday|phone|email|address|house|face|voice|name)"
    rf"| (?:and|&) (?:I|his|her|me)\b| (?:was|is) (?:born|married|pregnant|my|our)\b"
    r"| (?:from|in) (?i:finance|sales|accounting|accounts|hr|legal|support|marketing|reception)\b"
    r"| (?:will|can|should) (?:follow up|call|join|attend|present|review|sign|meet|email)\b"
    rf"| (?:is|was) (?:an?|the) (?:[a-z]+ ){{0,2}}(?:{_RELATIONS}|person|dude)\b"
)
_OPENS = re.compile(r"(?:\A|[\n.!?]|(?<!\w)_+(?= ))[\s\"“>*#-]*\Z")
_SPOKEN_TO = re.compile(rf" ?, (?:{_ADDRESSES})\b| please\b|,\s*(?:\n|\Z)| ?: ?[\"“]")
_CLOSES = re.compile(r" ?(?:[.!?]|\Z)")
_PRONOUN = re.compile(r"(?i)\b(?:he|she|his|her|him|hers|himself|herself)\b")
_PLACE_BEFORE = re.compile(
    r"(?i)\b(?:in|at|near|from|to|into|of|on|via|using|use|for|the|an?|my|our|your|this) \Z"
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")


def opens_sentence(text: str, start: int) -> bool:
    return _OPENS.search(text, max(0, start - 8), start) is not None


def follows_preposition(text: str, start: int) -> bool:
    """Return whether a preposition or article comes first, which suggests a place or a product."""
    return _PLACE_BEFORE.search(text, max(0, start - 8), start) is not None


def has_person_cue(text: str, start: int, end: int) -> bool:
    """Return whether the neighbouring words are typical of a person."""
    if _BEFORE.search(text, max(0, start - 24), start):
        return True
    return not follows_preposition(text, start) and _AFTER.match(text, end) is not None


def has_person_context(text: str, start: int, end: int) -> bool:
    """Return whether the candidate has a cue, or is addressed at the start of a sentence."""
    if has_person_cue(text, start, end):
        return True
    return opens_sentence(text, start) and _SPOKEN_TO.match(text, end) is not None


def has_weak_person_context(text: str, start: int, end: int) -> bool:
    """Return whether the candidate is addressed at a sentence's end, or precedes `he` or `she`."""
    if follows_preposition(text, start):
        return False
    before = text[max(0, start - 48) : start]
    if before.endswith(", ") and _CLOSES.match(text, end):
        return before.count(",") == 1 and before.rstrip(", ").rpartition(" ")[2].islower()
    return _PRONOUN.search(_SENTENCE_END.split(text[end : end + 64], 1)[0]) is not None
