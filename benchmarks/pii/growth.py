"""How scan time grows on hostile text: `python -m benchmarks.pii.growth`."""

import time

from maf_pii import Scanner

_SMALL = 50_000
_FACTOR = 4

# Each is repeated to fill the text. They keep a rule starting, and never let it finish.
UNITS = (
    *'1a @:<*%\\"\n\u200b１王',
    *("1 ", "1-", "1.", "+1 ", "(1)", "0 0", "1111 ", "a@", "a.", "a@b.", "AB12 ", "::1", "a://b:"),
    *("password=", "password is ", "key ", "sk-", "eyJ", "-----BEGIN PRIVATE KEY", "Bearer "),
    *("Ann ", "Mr ", "Name: A", "A B ", "Dear A", "de ", "1 Main ", "1 Ab, ", "rue ", "Apt 1 "),
    *("1 Main St, ", "Ab 1, Cd 12345 ", "phone 1234567 ", "id card 1", "a@example.com "),
    *("路1号", "地址", "区一栋", "约翰·", "客户王伟", "<EMAIL>", "name,phone\n", 'a,"', "|"),
    *("name='", "<street>a", "city='A' ", "curl -u ", "Address: A", "Ab House, ", "区路与路交口"),
    *("password = a\n", "pw={{", "pw=${", "pw='\\", "x://a:b ", "a/b/2125550142", "passport A1 "),
    *("dob 1.", "acct 1 ", "at 12 Ab Key ", "first_name: a\n"),
    # Encodings and formats.
    *("%41", "a%20", "?a=b", "a=b+", "&a=%", "&amp;", "&#1", "=3D", "a=\n", "=C3", "QUFB", "Ab/"),
    *("QUFBQUFBQUFB ", "QUJD" * 8 + "\n", "YUBiLmNvbSBh ", "Basic YTpiYTpiYTpi "),
    *("<a>", "<p>", "<a/>", '<a b="', "<a b='<", "<!--", "<![", "<?", "<p>a<b>@"),
    *('{"a":1}\n', '{"\n', "{\n ", "a,b\n", 'a,b\n"', "a,b\n\n"),
    *("| a |\n", "-\n", "phone\n1\n", "name,phone\n\n", "QUJj" * 16 + "\n"),
    "<p><script>a</script>",
    *("kind: Secret\ndata:\n", "kind: Secret\ndata:\n a: |\n", "- a: b\n", "pw=a1b2c3 a1b2c3 "),
)


def seconds(scanner: Scanner, unit: str, size: int) -> float:
    text = unit * (size // len(unit))
    started = time.process_time()
    scanner.scan(text).mask(lambda finding: "x")
    return time.process_time() - started


def main() -> None:
    scanner = Scanner()
    rows = []
    for unit in UNITS:
        seconds(scanner, unit, 1000)
        small, large = seconds(scanner, unit, _SMALL), seconds(scanner, unit, _SMALL * _FACTOR)
        rows.append((large, large / small, unit))
    print(f"The slowest of {len(UNITS)} hostile texts, at {_SMALL * _FACTOR:,} characters")
    print(f"\n| Repeated | CPU µs a character | Time for {_FACTOR} times the text |\n|---|---|---|")
    for large, ratio, unit in sorted(rows, reverse=True)[:8]:
        print(f"| {unit!r} | {large / _SMALL / _FACTOR * 1e6:.1f} | {ratio:.1f} times |")


if __name__ == "__main__":
    main()
