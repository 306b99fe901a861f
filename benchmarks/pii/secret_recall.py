"""The share of secrets that are masked whole: `python -m benchmarks.pii.secret_recall`.

Each setting below is filled with each kind of value that its syntax allows. All are invented.
"""

import random
import string
from collections.abc import Iterator
from typing import NamedTuple

from maf_pii import Scanner

# In a setting, § is a password and ¤ is a key or a token.
_YAML = (
    "password: §",
    "database:\n  host: db\n  user: app\n  password: §\n  port: 5432\n",
    "services:\n  db:\n    image: postgres:16\n    environment:\n      POSTGRES_PASSWORD: §\n",
    "services:\n  db:\n    environment:\n      - MYSQL_ROOT_PASSWORD=§\n      - TZ=UTC\n",
    "smtp:\n  password: §  # rotated in March\n",
    "auth:\n  clientSecret: '§'\n",
    'redis:\n  password: "§"\n',
    "db: {user: app, password: §}",
    "stringData:\n  admin-password: §\n  api-key: ¤\n",
    "- run: |\n      if [ -f x ]; then\n        make;\n      fi\n    env:\n      PW: §",
    "@@ -3,2 +3,2 @@\n   user: app\n+  password: §\n",
    "env:\n  - name: DB_PASSWORD\n    value: §\n",
    'environment:\n  POSTGRES_PASSWORD: "§"\n',
    "```js\nconst db = open();\ndb.close();\n```\n\n```yaml\npassword: §\n```\n",
    "config/prod.yml:14:  password: §",
    "environment:\n  DB_PASSWORD: ${DB_PASSWORD:-§}\n",
)
_ENVIRONMENT = (
    "DB_PASSWORD=§",
    "APP_ENV=prod\nDB_USER=app\nDB_PASSWORD=§\nDB_PORT=5432\n",
    'SMTP_PASSWORD="§"\n',
    "export JWT_SECRET=§\n",
    "export GITHUB_TOKEN='¤'\n",
    "STRIPE_KEY=¤\nDEBUG=false\n",
    "db_password=§\n",
    "FROM python:3.12\nENV ADMIN_PASSWORD=§\nRUN make\n",
    '#!/bin/sh\nset -e\nmain() {\n  cd /srv;\n  DB_PASSWORD=§\n  run "$DB_PASSWORD";\n}\n',
    "[Service]\nEnvironment=API_SECRET=§\n",
)
_INI = (
    "[client]\nuser = app\npassword = §\n",
    "[database]\nhost=db\npassword=§\n",
    "[default]\naws_secret_access_key = ¤\n",
    "spring.datasource.username=app\nspring.datasource.password=§\n",
    "mail.smtp.password = §\nmail.smtp.port = 587\n",
    "; credentials\n[smtp]\npasswd: §\n",
    '[registry]\ntoken = "¤"\n',
    "//registry.example.com/:_authToken=¤\n",
    "machine example.com login app password ¤\n",
    "<server><username>app</username><password>§</password></server>",
    '<add key="SmtpPassword" value="§" />',
)
_CONNECTIONS = (
    "postgres://app:§@db.example.com:5432/shop",
    "DATABASE_URL=mysql://root:§@db/shop\n",
    "redis://:§@cache:6379/0",
    "Server=db;Database=shop;User Id=app;Password=§;Encrypt=true",
    "Server=db;Uid=app;Pwd=§;",
    "jdbc:postgresql://db/shop?user=app&password=§&ssl=true",
    "host=db user=app password=§ dbname=shop",
    "GET /v1/items?api_key=¤&page=2 HTTP/1.1",
    "Authorization: Bearer ¤",
    "X-Api-Key: ¤",
)
_COMMANDS = (
    "mysql --user=app --password=§ shop",
    "docker run -e POSTGRES_PASSWORD=§ -p 5432:5432 db",
    "curl -u admin:§ https://api.example.com/v1",
    "curl -H 'Authorization: token ¤' https://api.example.com",
    "helm install db ./chart --set auth.password=§",
    "deploy --token ¤ --force",
    "kubectl create secret generic db --from-literal=password='§'",
    "2026-03-20 10:15:00 INFO login user=app password=§ ok=true",
    "2026-03-20 WARN Credentials{user=app, password=§}",
)
_CODE = (
    'import os\n\ndef connect():\n    password = "§"\n    return open_db(password)\n',
    "def main():\n    client = Client(user='app', password='§')\n    return client.run()\n",
    'class Settings(Base):\n    db_password: str = "§"\n',
    'API_KEY = "¤"\n',
    'os.environ["SERVICE_TOKEN"] = "¤"\n',
    'def dsn():\n    log.info("x")\n    return connect("host=db password=§ dbname=shop")\n',
    "const config = {\n  user: 'app',\n  password: '§',\n};\n",
    'export const apiKey: string = "¤";\n',
    "const token = `¤`;\n",
    'func main() {\n\tpassword := "§"\n\tdial(password)\n}\n',
    'cfg := Config{\n\tUser: "app",\n\tPassword: "§",\n}\n',
    'private static final String DB_PASSWORD = "§";\n',
    'dataSource.setPassword("§");\n',
    'const API_TOKEN: &str = "¤";\n',
    'let password = String::from("§");\n',
    '#define WIFI_PASSWORD "§"\n',
    'static const char password[] = "§";\n',
    'using System;\nvar db = new Db();\ndb.Open("Server=db;User Id=sa;Password=§;");\n',
    "Mail.configure(:user => 'app', :password => '§')\n",
    "<?php\n$config = ['password' => '§'];\n",
    "<?php\n$db_password = '§';\n",
    'resource "db" "main" {\n  password = "§"\n}\n',
    "def main():\n    # staging api_key: ¤\n    return run()\n",
    "<?php\ndefine('DB_PASSWORD', '§');\n",
    'password = os.getenv("DB_PASSWORD", "§")\n',
    'const password = process.env.DB_PASSWORD || "§";\n',
    "ALTER USER app WITH PASSWORD '§';",
)
_PROSE = (
    "The wifi password is §",
    "Hi Sam,\n\nUsername: app\nPassword: §\n\nPlease change it soon.",
    "Log in with user: app, password: §, and tell me what you see.",
    "I reset the password to § this morning.",
    "My password is §, please do not share it.",
    "The password for the staging box is §.",
    "**Password:** §",
    'The password is "§" for now.',
    "Use the password `§` to sign in.",
    "Here is the API key: ¤",
    "The access token is ¤ and it expires on Friday.",
    "密码是§，别告诉别人",
    "登录密码：§",
)
SETTINGS = {
    "YAML and compose files": _YAML,
    "Environment files": _ENVIRONMENT,
    "INI, properties and XML": _INI,
    "URLs, connection strings and headers": _CONNECTIONS,
    "Command lines and logs": _COMMANDS,
    "Literals in code": _CODE,
    "Prose": _PROSE,
}

_CHOSEN = (
    *("hunter2", "s3cret", "Summer2026!", "Tr0ub4dor&3", "P@ssw0rd", "admin123", "48151623"),
    *("sunflower", "changeme", "postgres", "CorrectHorseBattery", "blue-otter-lamp"),
    *("blue_otter_lamp", "blue.otter.lamp", "mysecretpassword", "my_secret_pw", "Welcome.2026"),
    *(
        "!Winter2026",
        "#1Tigerlily",
        "$ecr3tPass",
        "@dmin2026",
        "*Star99light",
        "Tiger(99",
        "pa$$w0rd",
    ),
)
_ALPHANUMERIC = string.ascii_letters + string.digits


class Case(NamedTuple):
    text: str
    secrets: tuple[str, ...]


def cases(settings: tuple[str, ...]) -> Iterator[Case]:
    rng = random.Random(0)

    def drawn(alphabet: str, length: int) -> str:
        return "".join(rng.choices(alphabet, k=length))

    for setting in settings:
        passwords = [
            *_CHOSEN,
            *(drawn(_ALPHANUMERIC, length) for length in (8, 12, 16, 24)),
            *(drawn(_ALPHANUMERIC + "!#$%*+-._(", length) + "x" for length in (9, 13, 19, 23)),
        ]
        for at, password in enumerate(passwords):
            alphabet = ("0123456789abcdef", _ALPHANUMERIC, _ALPHANUMERIC + "-_")[at % 3]
            values = {"§": password, "¤": drawn(alphabet, rng.choice((20, 32, 40)))}
            text = setting.translate(str.maketrans(values))
            yield Case(text, tuple(value for mark, value in values.items() if mark in setting))


def is_masked(scanner: Scanner, case: Case) -> bool:
    """Return whether every letter and digit of the case's secrets is masked as a secret."""
    spans = [span for span in scanner.spans(case.text) if span.type == "secret"]
    return all(
        any(span.start <= at < span.end for span in spans)
        for secret in case.secrets
        for at, character in enumerate(secret, case.text.rindex(secret))
        if character.isalnum()
    )


def main() -> None:
    scanner = Scanner()
    print("| Setting | Cases | Masked |\n|---|---|---|")
    for name, settings in SETTINGS.items():
        masked = [is_masked(scanner, case) for case in cases(settings)]
        print(f"| {name} | {len(masked)} | {sum(masked) / len(masked):.1%} |")


if __name__ == "__main__":
    main()
