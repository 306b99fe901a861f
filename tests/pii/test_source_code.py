"""Source code comes through unchanged, and the secrets in it and in configuration do not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pii import secret_recall

PYTHON = [
    "ACCESS_KEY = 'AWS_ACCESS_KEY_ID'",
    "V3Password = v3.SamlPassword",
    'import db\n\ndef demo():\n    db.connect(user="foo", password="bar")\n',
    "mssql://<username>:<password>@<host>/db",
    "password = password.strip()",
    "if api_key is None:",
    "api_key: Optional[str])",
    "owner_name = parts[0]",
    "self.password = value",
    "password = new_password",
    "connect(user=user, password=password, first_name=first_name)",
    "def login(first_name: str, password: SecretStr, token: bytes | None = None) -> None:",
    'API_KEY = os.environ["API_KEY"]',
    'SECRET_KEY=os.getenv("SECRET_KEY")',
    'password = input("Password: ") or read("stdin")',
    'headers = {"Authorization": f"Bearer {token}", "X-Api-Key": key}',
    'url = f"postgres://{user}:{password}@{host}/db"',
    'dsn = "password=%s host=%s" % (password, host)',
    'PASSWORD_FIELD = "password"\nENV_API_KEY = "BILLING_API_KEY"',
    'def f(password):\n    """Sign in.\n\n    :param password: Plain text to check.\n    """',
    'if pem.startswith("-----BEGIN ' + 'PRIVATE KEY-----"):',
]
JAVASCRIPT = [
    "const password = req.body.password;",
    "refresh_token: z.string(),",
    "const { password: hashed, apiKey } = await load();",
    "interface Login {\n  firstName: string;\n  password?: string;\n  secret: Uint8Array;\n}",
    "apiKey: process.env.OPENAI_API_KEY,",
    "authorization: `Bearer ${session.accessToken}`,",
    "<Input password={state.password} />",
    "if (password === confirmation) accessToken = await refresh();",
    "+    this.clientSecret = options?.clientSecret ?? fallback;",
]
OTHER_LANGUAGES = [
    "hashPw := digest([]byte(password))",
    "m.Secret = string(dAtA[iNdEx:postIndex])",
    "master_secret: [0u8; 48],",
    "const TOKEN = /^[^\\x00-\\x20]+$/;",
    "/* Write to the Free Software Foundation, Inc., 51 Franklin Street, Boston, MA 02110 */",
    "int low = -2147483648;\nint high = 2147483647;\nreturn high;",
    'net.ParseCIDR("10.0.0.0/8")',
    'token := os.Getenv("GITHUB_TOKEN")',
    'type Login struct {\n\tPassword string `json:"password"`\n\tSecret []byte\n\tPin uint32\n}',
    "return &Login{\n\tUser: u,\n\tPassword: pw,\n}",
    'return fmt.Errorf("invalid password: %w", err)',
    "private final char[] password = readPassword(console);",
    'log.warn("Bad password: " + attempt + " for " + user);',
    "pub fn new(password: &'a str, secret: Option<Vec<u8>>) -> Self {",
    "let api_key = ApiKey::from_env()?;",
    "conn->password = strdup(argv[2]);",
    "#include <errno.h>\n#define ERROR_INVALID_PASSWORD 1323\nint code(void);",
    "public string Password { get; set; } = string.Empty;",
    "@password = params[:password]",
    "Client.new(api_key: ENV['API_KEY'], password: @password)",
    "$password = $this->hasher->hash($plain);",
    "'password' => $request->password,",
    'DB_PASSWORD="$(cat /run/secrets/db)"\nexport API_KEY=$1',
    'mysql --password="$db_password"',
]
TEMPLATES = [
    "password: {{ vault_db_password }}",
    "password: '{{ .Values.db.password | b64enc }}'",
    "token: ${{ secrets.GITHUB_TOKEN }}",
    "password: <%= ENV['DB_PASSWORD'] %>",
    "set PASSWORD=%DB_PASSWORD%",
    "DB_PASSWORD=${DB_PASSWORD:?is not set}",
    "api_key: <your API key>",
    "private_key: /etc/ssl/private/server.pem",
    "secrets: inherit",
    "password: !Ref DbPassword",
    "api_key: API key for the billing service",
    '<label for="password">Password</label>',
    'pattern = r"password=(?P<value>\\w+)"',
    "arn:aws:secretsmanager:eu-west-1:1:secret:billing-a1b2c3",
]
LITERALS = [
    'password = "⟦secret:password123⟧".strip()',
    'if password == "⟦secret:letmein⟧":',
    "POSTGRES_PASSWORD: ⟦secret:password⟧",
    "password = ⟦secret:sunflower⟧",
    'POSTGRES_PASSWORD: "⟦secret:postgres⟧"',
    "passphrase: ⟦secret:correct horse battery staple⟧\nport: 22",
    "postgres://svc:⟦secret:Xk7mQ%20z9⟧@db/x",
    "postgres://svc:⟦secret:2026%20blue%20otter⟧@db:5432/x",
    "See http://localhost:8080 or write to ⟦email:ann@example.com⟧",
    "The password is ⟦secret:!Winter2026⟧, as before",
    "Temporary password ⟦secret:#Xk7mQz9⟧ works once",
    "The password is (still) the old one",
]


@pytest.mark.parametrize("marked", PYTHON + JAVASCRIPT + OTHER_LANGUAGES + TEMPLATES + LITERALS)
def test_exactly_the_marked_values_are_found(remark, marked):
    assert remark(marked) == marked


@pytest.mark.parametrize("name", secret_recall.SETTINGS)
def test_secrets_are_masked_in_every_setting(scanner, name):
    cases = list(secret_recall.cases(secret_recall.SETTINGS[name]))
    missed = [case.text for case in cases if not secret_recall.is_masked(scanner, case)]
    assert len(missed) <= len(cases) // 50, missed


seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
names = st.sampled_from(["password", "db_password", "apiKey", "clientSecret", "AUTH_TOKEN"])
words = st.sampled_from(["user", "value", "load", "request", "stored_hash", "readLine", "vault"])
expressions = st.builds(
    "{}{}".format,
    st.lists(words, min_size=1, max_size=3).map(".".join),
    st.sampled_from(["", "()", "[0]", '("name")', "(user, 2)"]),
)
statements = st.sampled_from(["const {} = {};", "self.{} = {}", "{} := {}", "  {} = {};"])


@seeded
@given(statements, names, expressions)
def test_an_assigned_expression_is_never_a_secret(scanner, statement, name, expression):
    assert scanner.spans(statement.format(name, expression)) == []


@seeded
@given(statements, names, st.from_regex(r"[A-Za-z]{4}[0-9]{2}[A-Za-z0-9]{6,20}", fullmatch=True))
def test_an_assigned_literal_is_always_a_secret(scanner, statement, name, value):
    text = statement.format(name, f'"{value}"')
    assert [text[start:end] for start, end, _ in scanner.spans(text)] == [value]
