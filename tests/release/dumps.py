"""Saves stores as text, and restores them. It knows nothing of what MAF keeps in them."""

import json
import sqlite3
import subprocess
from contextlib import closing

from redis import Redis

from testbed import servers

_BYTES = "latin-1"


def save_folder(state, to):
    for file in filter(lambda path: path.is_file(), state.rglob("*")):
        copy = to / file.relative_to(state)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".sqlite3":
            copy.with_name(f"{file.name}.sql").write_text(_sqlite_script(file), "utf-8")
        elif file.name == "secret":
            copy.write_bytes(file.read_bytes())


def restore_folder(saved, state):
    for file in filter(lambda path: path.is_file(), saved.rglob("*")):
        copy = state / file.relative_to(saved)
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if file.suffix == ".sql":
            with closing(sqlite3.connect(copy.with_suffix(""))) as db:
                db.executescript(file.read_text("utf-8"))
        else:
            copy.touch(mode=0o600)
            copy.write_bytes(file.read_bytes())


def _sqlite_script(file):
    """`iterdump` would rebuild a full-text index. This copies the tables behind it as they are."""
    with closing(sqlite3.connect(file)) as db:
        kinds = {row[1]: row[2] for row in db.execute("PRAGMA main.table_list")}
        schema = db.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        tables, rows, rest = [], [], []
        for kind, name, sql in schema.fetchall():
            if kind != "table":
                rest.append(sql)
                continue
            tables.append(f"DELETE FROM {name}" if kinds[name] == "shadow" else sql)
            if kinds[name] != "virtual":
                columns = [f'quote("{row[1]}")' for row in db.execute(f"PRAGMA table_info({name})")]
                for row in db.execute(f"SELECT {', '.join(columns)} FROM {name}"):
                    rows.append(f"INSERT INTO {name} VALUES ({','.join(row)})")
        (version,) = db.execute("PRAGMA user_version").fetchone()
    ending = [f"PRAGMA user_version = {version}", "COMMIT", "PRAGMA journal_mode = WAL"]
    return "".join(f"{statement};\n" for statement in ("BEGIN", *tables, *rows, *rest, *ending))


def save_postgres(url, file):
    command = [servers.program("pg_dump"), "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    # Older servers and clients do not know all of a newer dump's settings and commands.
    left_out = ("--", "SET ", "\\restrict", "\\unrestrict")
    kept = (line for line in lines if line and not line.startswith(left_out))
    file.write_text("".join(f"{line}\n" for line in kept), "utf-8")


def restore_postgres(file, url):
    command = [servers.program("psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", file, url]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def save_redis(url, file):
    """Each line is a command. Times count from the dump, since Redis goes by its own clock."""
    commands = []
    with Redis.from_url(url, protocol=2, decode_responses=True, encoding=_BYTES) as redis:
        now_ms = redis.time()[0] * 1000
        for key in sorted(redis.keys()):
            match redis.type(key):
                case "string":
                    commands.append(["SET", key, redis.get(key)])
                case "hash":
                    commands += [["HSET", key, *pair] for pair in redis.hgetall(key).items()]
                case "zset":
                    for member, due_ms in redis.zrange(key, 0, -1, withscores=True):
                        commands.append(["ZADD", key, int(due_ms) - now_ms, member])
                case "stream":
                    for group in redis.xinfo_groups(key):
                        commands.append(["XGROUP", "CREATE", key, group["name"], 0, "MKSTREAM"])
                    for entry, fields in redis.xrange(key):
                        commands.append(["XADD", key, entry, *sum(fields.items(), ())])
                case other:
                    raise NotImplementedError(other)
            if (left_ms := redis.pttl(key)) > 0:
                commands.append(["PEXPIRE", key, left_ms])
    file.write_text("".join(f"{json.dumps(command)}\n" for command in commands))


def restore_redis(file, url):
    with Redis.from_url(url, protocol=2, encoding=_BYTES) as redis:
        now_ms = redis.time()[0] * 1000
        batch = redis.pipeline().flushdb()
        for command in map(json.loads, file.read_text().splitlines()):
            if command[0] == "ZADD":
                command[2] += now_ms
            batch.execute_command(*command)
        batch.execute()
