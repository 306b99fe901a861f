import asyncpg

from maf_gateway.stores.postgres import Connection
from maf_gateway.stores.postgres_primary import Database

# PgBouncer turns a client away for any other start-up parameter.
PASSED_ON = {"application_name", "client_encoding", "datestyle", "timezone"}


async def test_a_session_is_set_up_without_parameters_that_a_pooler_refuses(postgres):
    url = postgres.new_database()
    owner = await asyncpg.connect(url)
    await owner.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    await owner.close()
    connection = Connection(Database(url), 4)
    rows = await connection.rows("SELECT lower(name), setting, source FROM pg_settings")
    connection.close()
    assert {name for name, _, source in rows if source == "client"} <= PASSED_ON
    own = {name: setting for name, setting, source in rows if source == "session"}
    assert (own["statement_timeout"], own["jit"], own["synchronous_commit"]) == (
        "4000",
        "off",
        "on",
    )
