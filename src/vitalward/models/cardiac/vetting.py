"""The pipeline's stage for the heart: waveforms and their beats in, scores and rulings out."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from vitalward.models.cardiac import events, findings, judge, merging, profile, repeats
from vitalward.models.cardiac.events import EVENT, JUDGED, MOTION, SIGNALS
from vitalward.models.cardiac.layout import AWAY_S, PATIENT, Finding, blank_patient
from vitalward.models.cardiac.wording import REASONS, read_rulings
from vitalward.models.rhythm import Beats, Rhythm
from vitalward.models.verdicts import Ruling, Vetting
from vitalward.signals.batches import Segments, Series
from vitalward.signals.state import StateTable
from vitalward.signals.times import FOREVER, SECOND

_VERSION = 1
_IDLE_NS = 60 * SECOND  # a patient silent for this long is settled, as at the end of a recording
_NO_BEATS = Beats(*np.empty((3, 0), np.int64), *np.empty((2, 0)))
_EVENT_LAYOUT = zlib.crc32(f"{_VERSION} {EVENT.descr}".encode())


class Enrolment(NamedTuple):
    """How far one signal's enrolment has come, from 0 to 1, and what it is doing."""

    progress: float
    reason: str


class CardiacVetting:
    """Vets `ecg`, `ecg_2`, `ppg` and `abp` for many patients. It is `Stateful`.

    Each signal has two scores a second. `SIGNAL_suspicion` is 1 or more while it is ruled
    manipulated, under 1 while consistent and otherwise unknown. `SIGNAL_unjudged` is for how many
    seconds it could not be judged.
    """

    def __init__(self, enrol_ns: int = 120 * SECOND) -> None:
        self._enrol_s = max(1, round(enrol_ns / SECOND))
        self._blank = blank_patient()
        blank: dict[str, Any] = {field: self._blank[field] for field in PATIENT.names or ()}
        self._patients = StateTable(PATIENT, _VERSION, **blank)
        self._arrivals = StateTable(merging.STATE, _VERSION, **merging.BLANK)
        # These are large, so each grows only as far as the last slot that has its signal.
        self._meters = [StateTable(events.STATE, _VERSION, **events.BLANK) for _ in SIGNALS]
        self._memories = [StateTable(repeats.STATE, _VERSION) for _ in range(JUDGED)]
        self._idle_at_ns = np.empty(0, np.int64)
        self._held: NDArray[np.void] = np.empty(0, EVENT)

    def grow(self, slots: int) -> None:
        if (more := slots - len(self._idle_at_ns)) > 0:
            self._patients.grow(slots)
            self._arrivals.grow(slots)
            self._idle_at_ns = np.append(self._idle_at_ns, np.full(more, FOREVER))

    def update(
        self,
        waveforms: Mapping[str, Segments],
        rhythms: Mapping[str, Rhythm],
        now_ns: int,
        redrawn: Mapping[str, NDArray[np.bool_]] | None = None,
    ) -> Vetting:
        """Judge what can be judged by `now_ns`. Call it with no waveforms too, as time passes.

        `redrawn` says which segments are a lossy codec's reconstruction. Only timing judges those.
        If this raises, the next rulings withhold what had not settled, even after a restart.
        """
        try:
            parts = [self._held]
            for channel, signal in enumerate(SIGNALS):
                if signal in waveforms and len(waveforms[signal].slots):
                    beats = _NO_BEATS if channel == MOTION else rhythms[signal].beats
                    lossy = (redrawn or {}).get(
                        signal, np.zeros(len(waveforms[signal].slots), bool)
                    )
                    parts.append(self._measure(channel, waveforms[signal], lossy, beats, now_ns))
            merged = merging.merge(parts) if len(parts) > 1 else self._held
            ready, self._held = merging.split(self._arrivals.rows, merged, now_ns)
            return self._judge(ready, np.flatnonzero(self._idle_at_ns <= now_ns))
        except Exception:
            self._withhold()
            raise

    def finish(self) -> Vetting:
        """The recordings have ended: judge what was waiting, and settle everything."""
        ready, self._held = self._held, self._held[:0]
        return self._judge(ready, np.flatnonzero(self._idle_at_ns < FOREVER))

    def settled_ns(self, slot: int, signal: str) -> int:
        """No later ruling on the signal will be dated before this. It is the same for all four."""
        self.grow(slot + 1)
        return int(self._patients.rows["clock"]["settled_ns"][slot])

    def enrolment(self, slot: int) -> dict[str, Enrolment]:
        """The enrolment of each signal that has been seen or is in the profile."""
        patient, found = self._patient(slot), {}
        for signal, track, own in zip(SIGNALS, patient["tracks"], patient["own"], strict=False):
            if track["redrawn_s"]:
                found[signal] = Enrolment(float(own["enrolled"]), "reconstructed")
            elif own["enrolled"]:
                found[signal] = Enrolment(1.0, "enrolled")
            elif track["finding"]:
                reason = REASONS[Finding(track["setback"] or Finding.ENROLLING)]
                found[signal] = Enrolment(min(0.99, int(track["enrol_s"]) / self._enrol_s), reason)
        return found

    def reenrol(self, slot: int) -> None:
        """Forget the profile and learn it again from the signal that follows."""
        patient = self._patient(slot)
        for field in ("shapes", "lives", "pairs", "own", "templates", "bonds"):
            patient[field] = self._blank[field][0]
        for field in ("enrol_s", "enrol_beats", "enrol_repeats", "setback", "suspicion"):
            patient["tracks"][field] = 0

    def export_profile(self, slot: int) -> bytes | None:
        """What has been learned of the wearer, in a stable format, or None before enrolment."""
        patient = self._patient(slot)
        return profile.encode(patient["own"], patient["templates"], patient["bonds"])

    def import_profile(self, slot: int, stored: bytes) -> bool:
        """Replace the profile. If it is corrupt: False, *cannot judge* and a new enrolment."""
        self.reenrol(slot)
        patient = self._patient(slot)
        sound = profile.decode(stored, patient["own"], patient["templates"], patient["bonds"])
        patient["pairs"]["stepped"] = 1
        if not sound:
            patient["tracks"]["setback"] = Finding.CORRUPT_PROFILE
        return sound

    def save(self, slot: int) -> bytes:
        self.grow(slot + 1)
        held = self._held[merging.span(self._held, slot)].copy()
        held["slot"] = 0
        rest = self._idle_at_ns[slot].tobytes() + held.tobytes()
        parts = [self._patients.save(slot), self._arrivals.save(slot)]
        for table in (self._meters, self._memories):
            parts += [
                each.save(slot) if slot < len(each.rows) and self._has(slot, channel) else b""
                for channel, each in enumerate(table)
            ]
        return msgspec.msgpack.encode((parts, rest, zlib.crc32(rest, _EVENT_LAYOUT)))

    def load(self, slot: int, saved: bytes) -> bool:
        self.grow(slot + 1)
        tables = [self._patients, self._arrivals, *self._meters, *self._memories]
        self._idle_at_ns[slot] = FOREVER
        try:
            parts, rest, check = msgspec.msgpack.decode(saved, type=tuple[list[bytes], bytes, int])
        except msgspec.DecodeError:
            parts, rest, check = [], b"", -1
        sound = len(parts) == len(tables) and check == zlib.crc32(rest, _EVENT_LAYOUT)
        for table, part in zip(tables, parts, strict=False):
            if sound and part:
                table.grow(slot + 1)
                sound = table.load(slot, part)
        for index, table in enumerate(tables):
            if slot < len(table.rows) and not (sound and parts[index]):
                table.load(slot, b"")
        if sound:
            self._idle_at_ns[slot] = np.frombuffer(rest[:8], np.int64)[0]
        held = np.frombuffer(bytearray(rest[8:] if sound else b""), EVENT)
        held["slot"] = slot
        self._held = merging.splice(self._held, slot, held)
        return sound

    def _withhold(self) -> None:
        """Anyone's events or rulings may have been lost, so every ruling is to be made again."""
        tracks, clock = self._patients.rows["tracks"], self._patients.rows["clock"]
        tracks["finding"][tracks["finding"] == Finding.CONSISTENT] = Finding.FAILED
        since_ns = np.maximum(tracks["floor_ns"], clock["settled_ns"][:, None])
        tracks["since_ns"] = tracks["doubt_ns"] = since_ns
        tracks["unread"] = tracks["finding"] != Finding.NONE
        tracks["calm_s"] = -AWAY_S  # a recovery is dated back, and must not reach what was lost

    def _has(self, slot: int, channel: int) -> bool:
        meters = self._meters[channel].rows
        return bool(slot < len(meters) and meters["second"][slot] != events.BLANK["second"])

    def _patient(self, slot: int) -> Any:
        self.grow(slot + 1)
        return self._patients.rows[slot]

    def _measure(
        self, channel: int, segments: Segments, redrawn: Any, beats: Beats, now_ns: int
    ) -> NDArray[np.void]:
        slots = int(segments.slots[-1]) + 1
        self.grow(slots)
        self._idle_at_ns[segments.slots] = now_ns + _IDLE_NS
        self._meters[channel].grow(slots)
        found = events.room_for(segments, beats)
        meters = self._meters[channel].rows
        found = found[: events.measure(meters, segments, redrawn, beats, channel, found)]
        found["heard_ns"] = now_ns
        if channel != MOTION:
            self._memories[channel].grow(slots)
            repeats.search(self._memories[channel].rows, found)
        return found

    def _judge(self, ready: NDArray[np.void], ended: NDArray[np.int64]) -> Vetting:
        patients = self._patients.rows
        # A late signal is scored in the seconds of the others, so there may be more than marks.
        scores = np.empty(JUDGED * len(ready), judge.SCORE)
        rulings: list[Ruling] = []
        done = scored = 0
        while done < len(ready):
            done, scored, slot = judge.run(patients, ready, done, scores, scored, self._enrol_s)
            if slot >= 0:
                rulings += read_rulings(slot, patients[slot])
        for slot in ended.tolist():
            findings.close(patients[slot])
            rulings += read_rulings(slot, patients[slot])
        self._idle_at_ns[ended] = FOREVER
        return Vetting(_by_name(scores[:scored]), rulings)


def _by_name(scores: NDArray[np.void]) -> dict[str, Series]:
    named = {}
    for channel in range(JUDGED):
        if len(rows := np.flatnonzero(scores["channel"] == channel)):
            slots, times_ns = scores["slot"][rows], scores["time_ns"][rows]
            for score in ("suspicion", "unjudged"):
                named[f"{SIGNALS[channel]}_{score}"] = Series(slots, times_ns, scores[score][rows])
    return named
