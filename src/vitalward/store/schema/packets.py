"""What lossy codecs need: grants, models, waiting packets, and which samples were redrawn."""

from sqlalchemy import BigInteger, Index, LargeBinary, Table

from vitalward.store.schema.columns import Json, metadata, required, serial

# Rows are only added, and a device's last one holds, so the daemon need read only what is new.
grants = Table(
    "codec_grants",
    metadata,
    serial(),
    required("device"),
    required("codecs", Json),
    sqlite_autoincrement=True,
)


def _packet_table(name: str) -> Table:
    return Table(
        name,
        metadata,
        serial(),
        required("patient"),
        required("signal"),
        required("packet", LargeBinary),
        Index(f"{name}_by_signal", "patient", "signal", "id"),
        sqlite_autoincrement=True,
    )


beat_models = _packet_table("beat_models")

waiting_packets = _packet_table("waiting_packets")

reconstructed = Table(
    "reconstructed",
    metadata,
    *(required(name) for name in ("patient", "signal", "codec")),
    *(required(name, BigInteger) for name in ("start_ns", "end_ns")),
    Index("reconstructed_by_time", "patient", "signal", "end_ns"),
)
