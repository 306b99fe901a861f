import pytest

FAKE = "Fake0" * 8
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\n" + f"{FAKE}\n" * 3
JWT = "eyJ" + FAKE + ".eyJ" + FAKE + "." + FAKE

KEYS = [
    "sk-" + FAKE,
    "sk-" + "ant-api03-" + FAKE,
    "sk_" + "live_" + FAKE,
    "ghp" + "_" + FAKE,
    "github" + "_pat_" + FAKE,
    "xox" + "b-1234-" + FAKE,
    "AKIA" + "FAKE" * 4,
    "AI" + "za" + FAKE,
    "hf" + "_" + FAKE,
    JWT,
    PEM + "-----END RSA " + "PRIVATE KEY-----",
]
LABELLED = [
    "password: ⟦secret:hunter2⟧",
    "my password is ⟦secret:Tr0ub4dor&3⟧, do not share it",
    "the wifi password is ⟦secret:sunflower⟧",
    "I changed the password to ⟦secret:Winter2026!⟧",
    'DB_PASSWORD="⟦secret:two words⟧"',
    "{'api_key': '⟦secret:abcdef⟧', 'retries': 3}",
    "Server=db;Uid=app;Pwd=⟦secret:s3cret⟧;Encrypt=true",
    f"GET /v1?access_token=⟦secret:{FAKE}⟧&page=2",
    f"aws_secret_access_key = ⟦secret:{FAKE}⟧",
    f"curl -H 'Authorization: ⟦secret:Bearer {FAKE}⟧'",
    f"sent Bearer ⟦secret:{FAKE}⟧ upstream",
    "export BILLING_KEY=⟦secret:abcd1234efgh⟧ CACHE_KEY=orders2026",
    "mysql --password ⟦secret:s3cret⟧ -u app",
    "postgres://app:⟦secret:p@ss0rd⟧@db.example.com:5432/shop",
    "<password>⟦secret:s3cret⟧</password>",
    "密码是⟦secret:abc12345⟧，别告诉别人",
    "登录密码：⟦secret:Qwer1234⟧",
    "CVV ⟦secret:123⟧, PIN ⟦secret:4821⟧",
    f"cut short: ⟦secret:{PEM}⟧",
]
CLEAN = [
    "The password is stored in the vault, and the password was expired",
    "Forgot your password? Reset the password today",
    "password: ********",
    "password: ${DB_PASSWORD}",
    f"next_page_token={FAKE}",
    "max_tokens: 4096, token_type: bearer, token: word",
    "primary key: customer_id",
    "pip install sk-learn-extra-models-for-everyone",
    "Basic understanding of bearer instruments",
    "密码错误，请重试",
    "spin: 1234, compass: north",
]


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_found_by_its_form(remark, key):
    marked = f"use ⟦secret:{key}⟧ for now"
    assert remark(marked) == marked


@pytest.mark.parametrize("marked", LABELLED + CLEAN)
def test_exactly_the_marked_secrets_are_found(remark, marked):
    assert remark(marked) == marked


def test_a_key_longer_than_the_search_window_is_masked_to_its_end(scanner):
    key = PEM + f"{FAKE}\n" * 2000 + "-----END RSA " + "PRIVATE KEY-----"
    assert scanner.spans(f"key\n{key} done") == [(4, 4 + len(key), "secret")]
