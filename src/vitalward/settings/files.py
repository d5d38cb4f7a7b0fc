"""The settings file. docs/daemon.md describes every key."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from vitalward.errors import InputError, suggest
from vitalward.monitors.rule_files import check_pack, load_rules
from vitalward.monitors.yaml_files import YamlFile
from vitalward.settings.alarms import Alarms
from vitalward.settings.cluster import Cluster
from vitalward.settings.fhir import Fhir
from vitalward.settings.limits import check_order, limits_of, resolve
from vitalward.settings.nightscout import NightscoutSite
from vitalward.settings.notifications import Notifications
from vitalward.settings.policy import Policy
from vitalward.settings.retention import Retention
from vitalward.signals.catalogue import BUILT_IN, MEASURED, PATIENT_ID, Catalogue, Signal
from vitalward.signals.times import SECOND, parse_duration

SIGNAL_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")


class Tls(Struct):
    certificate: Path
    key: Path


class SignalSettings(Struct):
    unit: str | None = None
    form: Literal["reading", "waveform", "event"] | None = None
    stale_after: str | None = None
    watched: bool | None = None


class PatientSettings(Struct):
    parameters: dict[str, str] = {}
    packs: list[str] = []


class Enrolment(Struct):
    heart: str = "120s"
    glucose: str = "14d"


class Settings(Struct):
    version: Literal[1] = 1
    data_dir: Path = Path("vitalward-data")
    database: str | None = None
    listen: str = "127.0.0.1:1883"
    http: str = "127.0.0.1:8080"
    broker: str | None = None
    broker_ca_file: Path | None = None
    broker_client_id: str = "vitalward"
    cluster: Cluster | None = None
    key_file: Path | None = None
    tls: Tls | None = None
    tls_by_proxy: bool = False
    disk_reserve_mb: Annotated[int, Meta(ge=1)] = 256
    max_patients: Annotated[int, Meta(ge=1)] = 10_000
    rules: list[Path] = []
    shipped_rules: bool = True
    forecast_model: Path | None = None
    packs: list[str] = []
    signals: dict[str, SignalSettings] = {}
    patients: dict[str, PatientSettings] = {}
    alarms: Alarms = msgspec.field(default_factory=Alarms)
    notifications: Notifications = msgspec.field(default_factory=Notifications)
    fhir: Fhir | None = None
    nightscout: list[NightscoutSite] = []
    retention: Retention = msgspec.field(default_factory=Retention)
    enrolment: Enrolment = msgspec.field(default_factory=Enrolment)


def load_settings(path: Path | None, more_rules: Sequence[Path] = ()) -> tuple[Settings, Policy]:
    """The settings in a file, or the defaults, and the policy that they and `more_rules` make.

    Paths in the file are relative to its folder.
    """
    if path is None:
        return Settings(), Policy(load_rules(more_rules, BUILT_IN))
    file = YamlFile(path, Settings)
    settings = file.value
    _anchor(settings, path.parent)
    for key in ("listen", "http"):
        with file.at(key):
            parse_address(getattr(settings, key))
    if cluster := settings.cluster:
        for key in ("lease", "ack_wait"):
            with file.at("cluster", key):
                cluster.seconds(key)
        for node in cluster.other_nodes:
            with file.at("cluster", "other_nodes"):
                parse_address(node)
    enrolment_ns = {}
    for key in ("heart", "glucose"):
        with file.at("enrolment", key):
            enrolment_ns[key] = parse_duration(getattr(settings.enrolment, key))
    catalogue, packs = _catalogue(file), _packs(file)
    file.check()

    rule_set = load_rules([*settings.rules, *more_rules], catalogue, settings.shipped_rules, packs)
    limits = limits_of(rule_set)
    parameters: dict[str, dict[str, float]] = {}
    for patient, own in settings.patients.items():
        if not PATIENT_ID.fullmatch(patient):
            file.error(("patients", patient), "not a patient id; use letters, digits and . - _")
        for name, text in own.parameters.items():
            with file.at("patients", patient, "parameters", name):
                parameters.setdefault(patient, {}).update(resolve(limits, {name: text}))
        with file.at("patients", patient, "parameters"):
            check_order(limits, parameters.get(patient, {}))
    file.check()
    policy = Policy(rule_set, catalogue, parameters, enrolment_ns["heart"], enrolment_ns["glucose"])
    return settings, policy.forecasting_with(settings.forecast_model)


def load_catalogue(path: Path | None) -> Catalogue:
    """Only the signals, for a command that needs no rules."""
    if path is None:
        return BUILT_IN
    file = YamlFile(path, Settings)
    catalogue = _catalogue(file)
    file.check()
    return catalogue


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise InputError(f"{text!r} is not an address; write HOST:PORT, such as 127.0.0.1:1883")
    return host.strip("[]"), int(port)


def _anchor(struct: Struct, folder: Path) -> None:
    def anchored(value: object) -> object:
        if isinstance(value, Struct):
            _anchor(value, folder)
        if isinstance(value, dict):
            return {key: anchored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [anchored(item) for item in value]
        return folder / value if isinstance(value, Path) else value

    for name in struct.__struct_fields__:
        setattr(struct, name, anchored(getattr(struct, name)))


def _packs(file: YamlFile[Settings]) -> dict[str, set[str] | None]:
    """Each rule pack that is switched on, with its patients, or None for the whole ward."""
    chosen: dict[str, set[str]] = {}
    for patient, own in file.value.patients.items():
        for index, name in enumerate(own.packs):
            with file.at("patients", patient, "packs", index):
                check_pack(name)
                chosen.setdefault(name, set()).add(patient)
    for index, name in enumerate(file.value.packs):
        with file.at("packs", index):
            check_pack(name)
    return {**chosen, **dict.fromkeys(file.value.packs)}


def _catalogue(file: YamlFile[Settings]) -> Catalogue:
    catalogue = dict(BUILT_IN)
    for name, given in file.value.signals.items():
        with file.at("signals", name):
            catalogue[name] = _signal(name, given)
    return catalogue


def _signal(name: str, given: SignalSettings) -> Signal:
    if name in MEASURED:
        if given.unit is not None or given.form is not None:
            raise InputError(f"{name} is built in; give it only stale_after and watched")
        signal = MEASURED[name]
    elif name in BUILT_IN or not SIGNAL_NAME.fullmatch(name):
        raise InputError(f"{name[:40]!r} cannot name a signal; use a new name of a-z, 0-9 and _")
    elif given.unit is None or (given.stale_after is None and given.form != "event"):
        raise InputError(
            f"a new signal needs a unit and a stale_after; add them, or {suggest(name, MEASURED)}"
        )
    else:
        signal = Signal(given.unit, given.form or "reading", 0, watched=given.form != "event")
    if given.stale_after is not None:
        signal = replace(signal, hold_ns=parse_duration(given.stale_after))
        if signal.form == "event" or signal.hold_ns < SECOND:
            raise InputError("stale_after is 1s or more, and events have none; change or remove it")
    return signal if given.watched is None else replace(signal, watched=given.watched)
