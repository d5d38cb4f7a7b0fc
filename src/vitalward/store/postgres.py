"""Reaching PostgreSQL. Its address may hold a password, so no message here quotes it."""

from functools import partial

from sqlalchemy import Engine, create_engine

from vitalward.errors import InputError
from vitalward.settings.addresses import is_loopback

try:
    import psycopg
except ImportError:
    raise InputError("PostgreSQL needs psycopg: install vitalward[cluster]") from None

# A server that has vanished is noticed within about 10 s. The address may say otherwise.
_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "5",
    "application_name": "vitalward",
    "client_encoding": "utf8",
}
# A commit is on disk before it returns, whatever the server's default.
_SESSION = "SET synchronous_commit = on; SET lock_timeout = '10s'; SET jit = off"


class Server:
    """`url` is a libpq URL. As text, this names the host and the database only."""

    def __init__(self, url: str) -> None:
        try:
            given = {k: str(v) for k, v in psycopg.conninfo.conninfo_to_dict(url.strip()).items()}
        except psycopg.Error:
            given = {}
        host, port, name = (given.get(key, "") for key in ("host", "port", "dbname"))
        if not url.strip().startswith("postgres") or not name or "@" in host + port + name:
            raise InputError(
                "the database's address must look like postgresql://USER:PASSWORD@HOST:PORT/NAME; "
                "in a password, write @ as %40, / as %2F and % as %25"
            )
        self._name = f"postgresql://{host}{':' * bool(port)}{port}/{name}"
        is_local = all(one[:1] in "/" or is_loopback(one) for one in host.split(","))
        if not is_local and given.get("sslmode", "prefer") in ("prefer", "allow"):
            raise InputError(
                f"{self} could carry patients' data over a network unencrypted: end the address "
                "with ?sslmode=verify-full, or with ?sslmode=disable if a tunnel protects it"
            )
        self._conninfo = psycopg.conninfo.make_conninfo("", **_DEFAULTS | given)

    def __str__(self) -> str:
        return self._name

    def engine(self) -> Engine:
        return create_engine(
            "postgresql+psycopg://",
            creator=partial(_connect, self._conninfo),
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def is_up(self) -> bool:
        """Whether it takes connections, be our login right or wrong."""
        return psycopg.pq.PGconn.ping(self._conninfo.encode()) == psycopg.pq.Ping.OK


def _connect(conninfo: str) -> psycopg.Connection:
    connection = psycopg.connect(conninfo)
    connection.execute(_SESSION)
    connection.commit()
    return connection
