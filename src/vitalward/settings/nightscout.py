"""A Nightscout site to follow. docs/nightscout.md describes every key."""

from pathlib import Path

from msgspec import Struct

from vitalward.errors import InputError
from vitalward.settings.addresses import check_base_url
from vitalward.settings.secrets import read_secret
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.signals.times import DAY, HOUR, MILLISECOND, MINUTE, parse_duration

LONGEST_LOOK_BACK_NS = 90 * DAY


class NightscoutSite(Struct):
    """No message quotes `url`: it names a person, and may have a secret pasted into it."""

    url: str
    patient: str
    token_file: Path | None = None
    token_env: str | None = None
    secret_file: Path | None = None
    secret_env: str | None = None
    ca_file: Path | None = None
    every: str = "30s"
    look_back: str = "2d"

    def __post_init__(self) -> None:
        check_base_url(self.url, "https://example.org")
        if not PATIENT_ID.fullmatch(self.patient):
            raise InputError("patient is not a patient id; use letters, digits and . - _")
        sources = self.token_file, self.token_env, self.secret_file, self.secret_env
        if sum(source is not None for source in sources) > 1:
            raise InputError("keep only one of token_file, token_env, secret_file and secret_env")
        if not 100 * MILLISECOND <= parse_duration(self.every) <= 5 * MINUTE:
            raise InputError("every is out of range; write from 100ms to 5min")
        if not HOUR <= parse_duration(self.look_back) <= LONGEST_LOOK_BACK_NS:
            raise InputError("look_back is out of range; write from 1h to 90d")

    @property
    def api_url(self) -> str:
        return self.url.rstrip("/").removesuffix("/api/v1") + "/api/v1"

    def token(self) -> str | None:
        return _credential("token", self.token_file, self.token_env)

    def secret(self) -> str | None:
        return _credential("secret", self.secret_file, self.secret_env)


def _credential(kind: str, file: Path | None, variable: str | None) -> str | None:
    """A file's name may hold the patient's, so an error names the key."""
    if file is not None:
        return read_secret(file, f"{kind}_file")
    return None if variable is None else read_secret(variable, f"{kind}_env")
