"""`--postgres` takes what psql takes, or says what it cannot honour."""

import ctypes
import os
import socket
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme

from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.stores.postgres import Connection
from maf_gateway.stores.postgres_primary import Database
from maf_gateway.stores.postgres_target import Target
from maf_gateway.stores.postgres_url import PARAMETERS, parse
from testbed import servers
from testbed.servers import PASSWORD


@pytest.fixture(autouse=True)
def _no_defaults_of_the_user(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


async def value(url, sql):
    connection = Connection(Database(url), 4)
    try:
        return await connection.value(sql)
    finally:
        connection.close()


def by_libpq(text):
    class Option(ctypes.Structure):
        _fields_ = [
            *((name, ctypes.c_char_p) for name in ("name", "env", "_1", "value", "_2", "_3")),
            ("_4", ctypes.c_int),
        ]

    library = Path(servers.program("psql")).parent.parent / "lib" / "libpq.so.5"
    read = ctypes.CDLL(library if library.exists() else library.name).PQconninfoParse
    read.restype = ctypes.POINTER(Option)
    for option in read(text.encode(), None):
        if not option.name:
            return
        yield [(part or b"").decode() for part in (option.name, option.env, option.value)]


@pytest.mark.parametrize(
    "text",
    [
        "postgres://u:p%40w@a:1,b,[::1]:3/my%20db?connect_timeout=9&sslmode=require",
        "postgresql://u:p?w#:+@a/db",
        "postgresql://u@a:1/db?host=b,c&port=2&user=v&password=a+b&dbname=other",
        "postgresql://%2Frun%2Fpg:7/db",
        "postgresql:///db?host=/run/pg&options=-c%20a%3Db",
        "postgresql://a?ssl=true",
        "postgresql://",
        r"host=a,b port = 1,2  password='it\'s a \\' dbname=x\ y options='-c a=b' user=''",
    ],
)
@pytest.mark.usefixtures("postgres")
def test_it_is_read_as_libpq_reads_it(text):
    assert parse(text) == {name: found for name, _, found in by_libpq(text) if found}


@pytest.mark.usefixtures("postgres")
def test_every_parameter_and_variable_of_libpq_is_known():
    theirs = {name: variable or None for name, variable, _ in by_libpq("")}
    assert theirs.items() <= PARAMETERS.items()


def test_forms_that_only_release_0_1_0_took_still_work():
    target = Target("postgresql://?host=a:1,[::1]:2,::2&user=me@corp&database=d&search_path=a,+b")
    assert target.hosts == [("a", 1), ("::1", 2), ("::2", 5432)]
    assert ("dbname=d" in target._dsn, target._settings["search_path"]) == (True, "a, b")


async def test_the_parameters_take_effect(postgres):
    query = (
        "connect_timeout=9&target_session_attrs=read-write&channel_binding=prefer&gssencmode=disable"
        "&keepalives=1&keepalives_idle=31&keepalives_interval=7&keepalives_count=4&sslmode=prefer"
        "&tcp_user_timeout=9000&application_name=mine&options=-c+work_mem%3D7MB&search_path=theirs"
        "&synchronous_commit=local"
    )
    db = await Database(f"{postgres.url}/postgres?{query}").connect(4)
    names = ["application_name", "work_mem", "search_path", "synchronous_commit"]
    assert [await db.fetchval(f"SHOW {name}") for name in names] == ["mine", "7MB", "theirs", "on"]
    stream = db._transport.get_extra_info("socket")
    tcp = [socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT]
    assert [stream.getsockopt(socket.IPPROTO_TCP, option) for option in tcp] == [31, 7, 4, 9000]
    assert stream.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    db.terminate()
    with pytest.raises(Unavailable, match='unrecognized configuration parameter "conect_timeout"'):
        await value(f"{postgres.url}/postgres?conect_timeout=1", "SELECT 1")


async def test_a_service_a_password_file_and_variables_give_defaults(
    postgres, tmp_path, monkeypatch
):
    (tmp_path / "services").write_text(f"[maf]\nhostaddr=127.0.0.1\nport={postgres.port}\n")
    (tmp_path / "pass").write_text(f"*:*:*:maf:{PASSWORD}\n")
    (tmp_path / "pass").chmod(0o600)
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGUSER", "maf")
    text = f"service=maf dbname=postgres passfile={tmp_path}/pass"
    assert await value(text, "SHOW application_name") == "maf-gateway"
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(SetupError, match="PGCHANNELBINDING"):
        Target(text)


@pytest.mark.usefixtures("postgres")
async def test_a_unix_socket_and_the_systems_roots(tmp_path, monkeypatch):
    ca, pem = trustme.CA(), tmp_path / "server.pem"
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    pem.chmod(0o600)
    tls = ["--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}"]
    with tempfile.TemporaryDirectory() as folder, servers.postgres("-k", folder, *tls) as server:
        for text in (
            f"host={folder} port={server.port} user=maf password={PASSWORD} dbname=postgres",
            f"postgres://maf:{PASSWORD}@{quote(folder, safe='')}:{server.port}/postgres",
        ):
            assert await value(text, "SELECT inet_client_addr() IS NULL")

        url = f"{server.url}/postgres?sslrootcert=system"
        encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert await value(url, encrypted)
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        with pytest.raises(Unavailable, match="its certificate was not accepted"):
            await value(url, encrypted)


@pytest.mark.parametrize(
    ("pair", "said"),
    [
        ("channel_binding=require", "cannot honour channel_binding.*verify-full"),
        ("gssencmode=require", "cannot honour gssencmode"),
        ("require_auth=scram-sha-256", "cannot honour require_auth"),
        ("requirepeer=postgres", "cannot honour requirepeer"),
        ("sslcertmode=require", "cannot honour sslcertmode"),
        ("sslcrldir=/crl", "cannot honour sslcrldir"),
        (f"oauth_client_secret={PASSWORD}", "cannot honour oauth_client_secret"),
        ("sslmod=require", "parameter sslmod is unknown"),
        (f"Password={PASSWORD}", "parameter Password is unknown"),
        (f"connect_timeout={PASSWORD}", "connect_timeout must be a whole number"),
        ("target_session_attrs=leader", "target_session_attrs must be one of"),
        ("port=1,2,3", "one for each host"),
        ("service=absent", "service is not in"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(pair, said):
    for text in (f"postgresql://u:{PASSWORD}@a/db?{pair}", f"password='{PASSWORD}' {pair}"):
        with pytest.raises(SetupError, match=said) as raised:
            Target(text)
        assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://u:hunter2/x@a/db",
        "postgresql://u:12/x?hunter2=y@a/db",
        "postgresql://u:x@hunter2@a/db",
        "host=a password=x hunter2=y",
        "host=a password=x hunter2",
        "host=a password='hunter2",
        "mysql://u:hunter2@a",
        "u:hunter2@a",
    ],
)
def test_no_part_of_a_badly_quoted_password_is_shown(text):
    with pytest.raises(SetupError, match="--postgres") as raised:
        Target(text)
    assert "hunter2" not in str(raised.value)
