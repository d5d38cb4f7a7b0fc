"""`vitalward tls`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(name="tls", help="Certificates for MQTT and the dashboard.", no_args_is_help=True)


@app.command()
def create(
    hosts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="HOST...",
            help="Each name and address that clients connect to. Loopback is always included.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path(
        "vitalward-tls"
    ),
) -> None:
    """Make a local authority and a server certificate, and print the settings that use them.

    Run it again to renew the server's certificate. The authority is kept, so clients need no
    change, and so are the hosts if none is given.
    """
    from cryptography import x509

    from vitalward.security import certificates

    out, now = out.resolve(), datetime.now(UTC)
    authority_paths = out / "ca.crt", out / "ca.key"
    server_paths = out / "server.crt", out / "server.key"
    if not hosts and server_paths[0].exists():
        extensions = certificates.read_credential(*server_paths).certificate.extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        hosts = [str(name.value) for name in names]
    parsed = certificates.parse_hosts(hosts or [])
    if any(path.exists() for path in authority_paths):
        authority = certificates.read_credential(*authority_paths)
    else:
        authority = certificates.create_authority(parsed, now)
        authority.write(*authority_paths)
    server = certificates.create_server(authority, parsed, now)
    server.write(*server_paths)

    certificate, key = (json.dumps(str(path), ensure_ascii=False) for path in server_paths)
    typer.echo(f"tls:\n  certificate: {certificate}\n  key: {key}")
    typer.echo(
        f"Valid for {', '.join(map(str, parsed))} "
        f"until {server.certificate.not_valid_after_utc:%Y-%m-%d}.\n"
        "Add the lines above to the settings and restart the daemon. "
        f"Have each device and browser trust {authority_paths[0]}.",
        err=True,
    )
