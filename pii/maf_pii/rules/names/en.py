"""Names in the Latin alphabet that are marked by a title, a label or a common given name."""

import re
import unicodedata

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.rules.hints import (
    LOCALITY,
    NAME,
    NAME_OF_SOMEONE,
    OPERATOR,
    REFERENCE,
    SOMEONE,
    THING,
    key_hint,
)
from maf_pii.rules.rule import CAPITAL, LETTER, PREFILTER_CAPITAL, Match, Rule, any_of
from maf_pii.rules.source_code import is_amid_code, is_expression
from maf_pii.rules.wordlists.en import (
    AMBIGUOUS,
    FUNCTION_WORDS,
    GIVEN,
    NOT_PEOPLE,
    NUMBERED,
    PARTICLES,
    SURNAMES,
    TECHNOLOGY,
    THINGS,
)
from maf_pii.rules.wordlists.world import MORE_GIVEN, MORE_SURNAMES

WORD = rf"{LETTER}{{1,24}}+(?:['-](?![sS]\b|ll\b|d\b|ve\b|re\b|t\b|m\b){LETTER}{{1,24}}+){{0,2}}"
_NEXT_WORD = lazy(rf" ?({WORD})(\.(?= ))?(?![0-9@_]|\.[a-z]|://)")
_WORD_BEFORE = lazy(r"([A-Za-z]+)\.? \Z")
_NOT_AFTER = frozenset({"the", "san", "santa", "saint", "st", "los", "fort", "lake", "hurricane"})
_MAX_WORDS = 4


def bare(word: str) -> str:
    """Return a word in lower case and without accents, as the word lists have it."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFKD", word.lower().replace("ø", "o").replace("ł", "l"))
    return "".join([letter for letter in letters if not unicodedata.combining(letter)])


def is_word(word: str) -> bool:
    return word in FUNCTION_WORDS or word in THINGS or word in NOT_PEOPLE


def name_words(text: str, start: int, *, any_case: bool = False) -> tuple[list[str], int, str]:
    """Read a name from `start`. Return its words, its end, and a capitalised word that ended it."""
    words: list[str] = []
    kept, end, position, terminator = 0, start, start, ""
    while len(words) < _MAX_WORDS + 2 and (match := _NEXT_WORD.match(text, position)):
        written, word = match[1], bare(match[1])
        initial = len(word) == 1 and (written.isupper() or any_case)
        if initial and (match[2] or words):
            position = match.end()
        elif word in PARTICLES and written.islower():
            position = match.end(1)
        elif not (any_case or written[0].isupper() or (words and word[:3] in ("al-", "el-"))):
            break
        elif is_word(word) and not (word in AMBIGUOUS and not words):
            terminator = word if written[0].isupper() else ""
            break
        else:
            position = end = match.end(1)
            kept = len(words) + 1
        words.append(word)
        if initial and match[2] and kept == 1 == len(words) - 1:
            end, kept = match.end(1), 2  # "Maria G."
    return words[:kept], end, terminator


def names_a_thing(terminator: str) -> bool:
    return terminator in NOT_PEOPLE or terminator in THINGS


def word_before(text: str, start: int) -> str:
    match = _WORD_BEFORE.search(text, max(0, start - 16), start) if start else None
    return match[1].lower() if match else ""


def _read_given(match: Match, hint: str) -> Hit | None:
    first = bare(match[0]).partition("-")[0]
    if first not in GIVEN and first not in AMBIGUOUS:
        return None
    text, start = match.string, match.start()
    if hint in (THING, REFERENCE, LOCALITY) and (start == 0 or text[:256].istitle()):
        return None
    words, end, terminator = name_words(text, start)
    if not words or word_before(text, start) in _NOT_AFTER:
        return None
    if names_a_thing(terminator) and (len(words) == 1 or terminator in NOT_PEOPLE or hint == NAME):
        return None
    surname = _SURNAME_FIRST.search(text, max(0, start - 32), start) if match[0].isupper() else None
    if surname and first in GIVEN and not is_word(bare(surname[1])):
        return surname.start(), end, "person"
    if len(words) == 1:
        certain = first in GIVEN and first not in TECHNOLOGY and not match[0].isupper()
    elif first in GIVEN:
        certain = first not in TECHNOLOGY or not is_amid_code(text, start)
    else:
        certain = words[-1] in SURNAMES or bool(SURNAME_ENDING.search(words[-1]))
    return (start, end, "person") if certain else None


_SURNAME_FIRST = lazy(r"(?<![\w'-])([A-Z][A-Z'-]{2,24}), \Z")
SURNAME_ENDING = lazy(
    r"^(?:mc|o')...|...(?:son|sen|ez|sk[iy]|ska|[oe]va?|berg|stein|mann?|escu|poulos|dottir|elli"
    r"|etti|ini|[oe]vich?|wicz|enko|nen|strom|qvist|cki|cka|skaya|chuk|czyk|akis|idis|yan|oglu|zadeh"
    r"|gaard|lund|gren|stra|meyer|meier|schmidt|bauer|baum|feld|ucci|otti|eaux?|ault|moto|mura|yama"
    r"|kawa|shima|guchi|zaki|swamy|murthy|jee)$"
)


_CLASS_NAME = lazy(r"[A-Z][a-z]{3,24}[A-Z][a-z]{1,24}[A-Z]")


def _read_name(match: Match, hint: str) -> Hit | None:
    words, end, terminator = name_words(match.string, match.end())
    if _CLASS_NAME.match(match.string, match.end()):
        return None
    return (match.end(), end, "person") if words and terminator not in NOT_PEOPLE else None


def _read_initialled(match: Match, hint: str) -> Hit | None:
    words, end, terminator = name_words(match.string, match.start())
    if len(words) < 3 or names_a_thing(terminator) or hint == THING or words[0] in NUMBERED:
        return None
    if words[1] in ("a", "i") and not match["dot"] and words[0] not in GIVEN:
        return None
    return match.start(), end, "person"


def _read_stated(match: Match, hint: str) -> Hit | None:
    """After "my name is", even a lower-case word is a name."""
    text, start = match.string, match.end()
    words, end, _ = name_words(text, start, any_case=text[start : start + 1].islower())
    if not words:
        # "Her maiden name is Bank."
        last = _LAST_WORD.match(text, start)
        return (start, last.end(), "person") if last and bare(last[0]) in THINGS else None
    is_doubtful = len(words) > 3 or _PREDICATE.search(words[0]) or is_amid_code(text, start)
    if text[start].islower() and is_doubtful:
        return (start, start + len(words[0]), "person") if words[0] in GIVEN else None
    return start, end, "person"


_LAST_WORD = lazy(r"[A-Z][a-z]{1,24}(?=[.,]|\Z)")
_PREDICATE = lazy(r"(?:ed|ing|ly|wrong|correct)\Z")


def _read_labelled(match: Match, hint: str) -> Hit | None:
    text, start = match.string, match.end()
    label = match["label"]
    context = key_hint(label)
    if (
        context not in ("person", NAME_OF_SOMEONE, SOMEONE, OPERATOR, NAME)
        and label.lower() not in _HEADERS
    ):
        return None
    sure = context in ("person", NAME_OF_SOMEONE)
    words, end, terminator = name_words(text, start, any_case=sure)
    if not words or names_a_thing(terminator):
        return None
    if _is_code(text, match.end("label"), start, end):
        return None
    # "User: Reset everything" is a line of dialogue.
    ends_value = not re.match(r" [a-z]{1,24}\b(?![=:])|[0-9-]", text[end : end + 32])
    if sure or words[0] in GIVEN:
        return start, end, "person"
    if _is_term_in_code(text, start, end):
        return None
    return (start, end, "person") if len(words) > 1 and ends_value else None


_CREDIT = lazy(r"(?i)(?:author|by|thanks|from|to|customer|patient|employee)\W{1,5}\Z")


def _is_term_in_code(text: str, start: int, end: int) -> bool:
    """In a program, a `name` or a `client` is a thing, unless the word lists know the name."""
    is_credit = _CREDIT.search(text, max(0, start - 16), start)
    return not (is_credit or is_listed_name(text[start:end])) and is_amid_code(text, start)


def _is_code(text: str, label_end: int, start: int, end: int) -> bool:
    # A repository's full name is a path, and Ruby writes a symbol as `:name`.
    is_path = text.startswith("/", end) and text[start].islower()
    is_string_prefix = end - start == 1 and text.startswith(('"', "'"), end)
    if is_path or is_string_prefix or (text[label_end:start] == " :" and text[start].islower()):
        return True
    if text[start - 1] in "\"'" or text[label_end:start].strip() == ">":
        return False
    is_full_name = " " in text[start:end] and text[start:end].istitle()
    return not is_full_name and is_expression(text, label_end, start)


def _read_addressed(match: Match, hint: str) -> Hit | None:
    text, start = match.string, match.end()
    words, end, terminator = name_words(text, start)
    if (
        not words
        or names_a_thing(terminator)
        or words[0] in _GENERIC_ADDRESSEES
        or text[start:end].isupper()
    ):
        return None
    listed = words[0] in GIVEN or words[0] in AMBIGUOUS
    if listed or (match["greeting"] and text[end : end + 1] in ",!\n:"):
        return start, end, "person"
    is_full = len(words) > 1 and (match["greeting"] or not _is_term_in_code(text, start, end))
    return (start, end, "person") if is_full else None


_HEADERS = ("from", "to", "cc", "by")
_GENERIC_ADDRESSEES = frozenset(
    {"sir", "madam", "world", "folks", "guys", "friend", "friends", "colleagues"}
)
_TITLE = any_of(
    "mr mrs ms\\. Mr Mrs Ms Miss Mx Dr Prof Professor Doctor Sir Dame Rev Sgt Capt Lt Col Sen "
    "Senator Judge Herr Frau Mme Señor Señora Sra"
)
_STATED = (
    r"(?i:(?:my|his|her|their|whose|(?:first|last|full|given|maiden|middle|family))"
    r" name(?: is|'s| was)|surname is|name\?)"
)
_GREETING = any_of("hi hello hey dear thanks thank_you good_morning good_afternoon good_evening")
_CLOSING = any_of("regards sincerely cheers best thanks yours faithfully wishes")
_INTRODUCTION = any_of(
    "i'm i_am this_is call_me named spoke_to spoke_with speak_to speak_with talk_to talked_to "
    "ask_for signed_by written_by assigned_to on_behalf_of attn c/o customer patient employee "
    "client colleague husband wife son daughter friend brother sister mother father manager"
)
_LISTED = any_of(" ".join(GIVEN | AMBIGUOUS).title())
_EDGE = rf"(?<!{LETTER})(?<![0-9@_/.#-])"

RULES = (
    Rule("person", rf"{_TITLE}\.? {PREFILTER_CAPITAL}", rf"{_EDGE}{_TITLE}\.? ", read=_read_name),
    Rule("person", _STATED, rf"(?<![A-Za-z_$]){_STATED}(?!(?<=\?):):? ", read=_read_stated),
    Rule(
        "person",
        rf"[A-Za-z][\"'*]* ?[:=][ \"'*]*{PREFILTER_CAPITAL}|(?i:name)[\"'*]* ?[:=>]",
        r"(?<![A-Za-z_])(?P<label>(?:[A-Za-z]{1,12}+ )?[A-Za-z_]{2,24}+)[\"'*]{0,2} ?[:=>]"
        r"[ \"'*]{0,4}+(?=[^\W\d])",
        read=_read_labelled,
    ),
    Rule(
        "person",
        rf"(?i:{_GREETING}|{_CLOSING}|{_INTRODUCTION})[,:]?\s+{PREFILTER_CAPITAL}",
        rf"(?<![A-Za-z])(?:(?P<greeting>(?i:{_GREETING}),? |(?i:{_CLOSING}),[ \r\n]{{1,6}})"
        rf"|(?i:{_INTRODUCTION})[,:]? )(?={CAPITAL})",
        read=_read_addressed,
    ),
    Rule(
        "person",
        rf"[^\s0] [A-Z]\.? {PREFILTER_CAPITAL}",
        rf"{_EDGE}{CAPITAL}{LETTER}{{1,24}}+ [A-Z](?P<dot>\.)? {CAPITAL}(?!{CAPITAL})",
        read=_read_initialled,
    ),
    Rule(
        "person",
        rf"(?:^|[^A-Za-z0]){_LISTED}(?:$|[^A-Za-z0])|[A-Z]{{2}},? [A-Z]"
        r"|[À-ɏ\x{300}-\x{36f}Ḁ-ỿ]",
        rf"(?={CAPITAL}){_EDGE}{WORD}",
        read=_read_given,
    ),
)


def is_listed_name(value: str) -> bool:
    """Return whether a value is a full name, judging only by the word lists."""
    words, end, _ = name_words(value, 0)
    if end < len(value) or not 2 <= len(words) <= 3 or not TECHNOLOGY.isdisjoint(words):
        return False
    return words[0] in MORE_GIVEN or words[-1] in MORE_SURNAMES
