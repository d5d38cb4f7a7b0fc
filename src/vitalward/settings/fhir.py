"""The health record's settings. docs/health-record.md describes every key."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from vitalward.errors import InputError
from vitalward.settings.addresses import check_base_url


class Fhir(Struct):
    """Without a `url` nothing is delivered, and the rest only shapes `export`."""

    url: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    patient_system: str = "urn:vitalward:patient"
    ecg_is_lead_ii: bool = True
    cpu_percent: Annotated[float, Meta(ge=1, le=100)] = 15

    def __post_init__(self) -> None:
        # A search gives these characters a meaning of their own.
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*:[^\s|,$\\]+", self.patient_system):
            raise InputError("patient_system is not a URI; write one like https://example.org/mrn")
        if self.url is not None:
            check_base_url(self.url, "https://example.org/fhir")
