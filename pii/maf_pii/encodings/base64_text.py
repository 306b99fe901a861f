"""Base64 that holds text, as a whole string or as a run inside a longer one."""

import binascii
import codecs
import re
from collections.abc import Iterator

import msgspec

from maf_pii.encodings.windows import find_words

# Shorter runs hold fewer than seven bytes, and ordinary words often decode to so few.
MIN_LENGTH = 12

_SYMBOL = "[A-Za-z0-9+/_-]"
# A line may be indented, as in YAML, or end in an escape, as in JSON that was cut short.
_BREAK = r"(?:\r?\n[ \t]*+|(?:\\r)?\\n)"
_WHOLE = re.compile(
    r"(?P<prefix>\s*+(?:data:[^,\s]{0,256};base64,)?)"
    rf"(?P<body>{_SYMBOL}++(?:{_BREAK}(?:{_SYMBOL}|(?==))++)*+(?:=(?:{_BREAK}?=)?)?)"
    r"(?P<suffix>\s*+)"
)
_FIRST_LINE = re.compile(rf"[A-Za-z0-9+/_=-]++({_BREAK})")
# Encoded text mixes capitals with small letters, or else has several capitals and no hyphen. That
# rules out slugs, hashes, times and most codes, whichever digits they hold.
_RUN = re.compile(
    rf"(?<!{_SYMBOL})(?={_SYMBOL}{{{MIN_LENGTH - 2}}})(?=[a-z0-9+/_-]*+[A-Z])"
    r"(?:(?=[A-Z0-9+/_-]*+[a-z])|(?=(?:[0-9+/]*+[A-Z]){3})(?![A-Z0-9+/]*+[_-]))"
    rf"{_SYMBOL}++={{0,2}}"
)
_NEXT_LINE = re.compile(rf"{_BREAK}({_SYMBOL}*+={{0,2}})(?![^\r\n\"'<\\.…[])")
_PATH_SEGMENT = re.compile(rf"[^/]{{{MIN_LENGTH},}}")
_SIGNED = re.compile(r"eyJ[\w-]*+\.[\w-]|(?<=[\w-]\.)eyJ")
_MIN_WIDTH = 32
_MAX_PATH_LENGTH = 512
_BEFORE_A_DIGIT = re.compile(r"(?:[A-Za-z+/_-]{4})*+")

_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_SYMBOLS_AS_A = bytes(65 if re.match(_SYMBOL, chr(code)) else 32 for code in range(256))
_SHORTEST_RUN = b" " + b"A" * (MIN_LENGTH - 2)
_NOT_ASCII = bytes(range(128, 256))
_CONTROLS = bytes({*range(32), 127} - set(b"\t\n\v\f\r\x1b"))


class Decoded(msgspec.Struct, frozen=True, gc=False):
    """The text that `written` encodes, and the style in which it was written."""

    text: str
    written: str
    prefix: str = ""
    suffix: str = ""
    url_safe: bool = False
    padded: bool = True
    width: int = 0
    line_break: str = ""
    charset: str = "utf-8"

    def __repr__(self) -> str:
        return f"Decoded({len(self.text)} characters)"

    def encode(self, new_text: str) -> str:
        """Return the new text in base64 of the same style."""
        if new_text == self.text:
            return self.written
        data = binascii.b2a_base64(new_text.encode(self.charset, "replace"), newline=False)
        body = (data.translate(_TO_URL_SAFE) if self.url_safe else data).decode()
        if not self.padded:
            body = body.rstrip("=")
        if self.width:
            lines = [body[at : at + self.width] for at in range(0, len(body), self.width)]
            body = self.line_break.join(lines)
        return self.prefix + body + self.suffix


def _text_of(body: str) -> tuple[str, str] | None:
    """Return the text that one line of base64 holds, and its charset."""
    symbols = body.rstrip("=")
    padding = -len(symbols) % 4
    if padding == 3 or len(body) - len(symbols) not in (0, padding):
        return None
    try:
        data = binascii.a2b_base64(
            symbols.encode().translate(_TO_STANDARD) + b"=" * padding, strict_mode=True
        )
    except ValueError:
        return None
    # Archives, PDFs and protocol buffers can be valid UTF-8, and masking would corrupt them.
    if b"\0" in data or data.startswith(b"%PDF-") or _count(data, _CONTROLS) * 100 > len(data):
        return None
    try:
        return data.decode(), "utf-8"
    except UnicodeDecodeError:
        # An older file may have a few accents of one byte each, which Latin-1 writes back intact.
        is_mostly_ascii = len(data) >= _MIN_WIDTH and _count(data, _NOT_ASCII) * 10 <= len(data)
        return (data.decode("latin-1"), "latin-1") if is_mostly_ascii else None


def _count(data: bytes, among: bytes) -> int:
    return len(data) - len(data.translate(None, among))


def is_base64(text: str) -> bool:
    """Return whether a string is written as base64, whatever it holds."""
    return _WHOLE.fullmatch(text) is not None


def decode(text: str) -> Decoded | None:
    """Decode a string that is, as a whole, base64 of text."""
    whole = _WHOLE.fullmatch(text)
    if not whole:
        return None
    first_line = _FIRST_LINE.match(whole["body"])
    line_break = first_line[1] if first_line else ""
    lines = whole["body"].split(line_break) if line_break else [whole["body"]]
    width = len(lines[0]) if line_break else 0
    if line_break and (len(lines[-1]) > width or set(map(len, lines[:-1])) != {width}):
        return None
    body = "".join(lines)
    if not (decoded := _text_of(body)):
        return None
    padded = len(body) % 4 == 0
    # Without a symbol that tells the alphabets apart, a lack of padding suggests the URL-safe one.
    url_safe = "-" in body or "_" in body or not (padded or "+" in body or "/" in body)
    content, charset = decoded
    prefix, suffix = whole["prefix"], whole["suffix"]
    return Decoded(content, text, prefix, suffix, url_safe, padded, width, line_break, charset)


def _decode_start(text: str) -> Decoded | None:
    """Decode base64 that was cut short, up to its last whole character."""
    if len(text) < _MIN_WIDTH or not _begins_as_text(text[:_MIN_WIDTH]):
        return None
    starts = (decode(text[:-cut]) for cut in range(1, 5) if text[-cut - 1].isalnum())
    return next((start for start in starts if start and start.charset == "utf-8"), None)


def _begins_as_text(symbols: str) -> bool:
    data = binascii.a2b_base64(symbols[: len(symbols) // 4 * 4].encode().translate(_TO_STANDARD))
    return "\ufffd" not in codecs.utf_8_decode(data, "replace", False)[0]


def _wrapped_lines(text: str, first: re.Match[str]) -> list[tuple[int, int]]:
    """Return the lines of the block that begins with this run. All but the last are as wide."""
    lines = [first.span()]
    width = len(first[0])
    start, end = first.span()
    while end - start == width >= _MIN_WIDTH and text[end - 1] != "=":
        line = _NEXT_LINE.match(text, end)
        if not line or not 0 < len(line[1]) <= width:
            break
        start, end = line.span(1)
        lines.append((start, end))
    return lines


def _decode_block(text: str, lines: list[tuple[int, int]]) -> Decoded | None:
    """The last line may be a word that follows the block, or may have been cut short."""
    block, shorter = text[lines[0][0] : lines[-1][1]], text[lines[0][0] : lines[-2][1]]
    whole = decode(block)
    if whole and (whole.charset == "utf-8" or block.endswith("=")):
        return whole
    is_word = lines[-1][1] - lines[-1][0] < MIN_LENGTH
    if not is_word and (start := _decode_start(block) or whole):
        return start
    return decode(shorter) or _decode_start(shorter)


def _in_line(text: str, start: int, end: int) -> Iterator[tuple[int, int, Decoded]]:
    run = text[start:end]
    # A part of a JSON Web Token cannot change without breaking its signature.
    if len(run) < MIN_LENGTH or _SIGNED.match(text, start, end + 2):
        return
    if decoded := (_text_of(run) and decode(run)) or _decode_start(run):
        yield start, start + len(decoded.written), decoded
    elif "/" in run and len(run) <= _MAX_PATH_LENGTH:
        for segment in _PATH_SEGMENT.finditer(text, start, end):
            yield from _in_line(text, *segment.span())


def may_hold_run(text: str) -> bool:
    """A quick check, whose answer is the same if the text's digits are changed for others."""
    symbols = b" " + text.encode("utf-8", "replace").translate(_SYMBOLS_AS_A)
    # Searching backwards for the space is about three times as fast as searching forwards.
    return symbols.rfind(_SHORTEST_RUN) >= 0 and any(find_words(_RUN, text))


def may_be_run_with_other_digits(text: str) -> bool:
    """Return whether a line could hold a run if its digits were changed for others."""
    for run in _RUN.finditer(text):
        for candidate in (run[0], *_PATH_SEGMENT.findall(run[0])):
            head = _BEFORE_A_DIGIT.match(candidate)
            if head and _begins_as_text(head[0]):
                return True
    return False


def runs(text: str) -> Iterator[tuple[int, int, Decoded]]:
    """Yield the start, end and content of each run of base64 text, in order."""
    done = 0
    for first in find_words(_RUN, text):
        if first.start() < done:
            continue
        lines = _wrapped_lines(text, first)
        start, done = first.start(), lines[-1][1]
        if len(lines) > 1 and (decoded := _decode_block(text, lines)):
            done = start + len(decoded.written)
            yield start, done, decoded
        elif len(lines) <= 2 or len(first[0]) % 4:
            # A longer block is one binary file, even if some of its lines decode to text.
            for line in lines:
                yield from _in_line(text, *line)
