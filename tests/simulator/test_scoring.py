import json

import numpy as np
import pytest

from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.replay import replay
from vitalward.settings import load_settings
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND, parse_time
from vitalward.simulator import VirtualPatient
from vitalward.simulator.attacks import ATTACKS, AttackKind, forge
from vitalward.simulator.outlets import write_recordings
from vitalward.simulator.scoring import score
from vitalward.simulator.scoring.bench import PipelineBench
from vitalward.simulator.scoring.records import between, read_people, whole

START_NS = parse_time("2027-01-01")
OWN_CODE = """
import numpy as np

def silence(scene):
    return np.zeros(len(scene.live))

def short(scene):
    return [1]

def broken(scene):
    return 1 / 0

def flat_line(frames, enrolled_ns):
    ecg = frames["ecg"]
    windows = np.lib.stride_tricks.sliding_window_view(ecg.values, 500)[::250]
    return ecg.times_ns[499::250][np.ptp(windows, axis=1) == 0]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    for seed, name in enumerate("abc"):
        person = VirtualPatient(name, seed, START_NS, signals=("ecg", "ppg"))
        write_recordings([folder / f"{name}.edf"], [person.frames(START_NS + 6 * MINUTE)])
    person = VirtualPatient("g", 5, START_NS, signals=("glucose",), glucose_interval_ns=5 * MINUTE)
    write_recordings([folder / "g.csv"], [person.frames(START_NS + 17 * DAY)])
    (folder / "own.py").write_text(OWN_CODE)
    return folder


@pytest.fixture(scope="module")
def hearts(folder):
    return [read_recording(folder / f"{name}.edf") for name in "abc"]


def kinds(*names):
    return {name: ATTACKS[name] for name in names}


def test_a_substitution_is_caught_and_an_attack_that_changes_nothing_is_not(hearts):
    attacks = kinds("ecg-other", "ecg-flat") | {"none": AttackKind("ecg", lambda scene: scene.live)}
    scores = score(hearts, attacks=attacks, people={"a": "1", "b": "1", "c": "2"}, draws=2)
    figures = scores.as_json()
    assert [own["detected"] for own in figures["attacks"].values()] == [1, 1, 0]
    assert figures["attacks"]["ecg-other"]["released"] == 0
    clean = figures["untouched"]["heart"]
    assert (clean["enrolled"], clean["false_episodes"]) == (3, 0)
    assert clean["hours"] == pytest.approx(0.2) and clean["consistent"] > 0.95
    trials = scores.trials["ecg-other"]
    assert {trial.donor for trial in trials if trial.person == "1"} == {"c"}
    assert all(150 * SECOND <= trial.start_ns - START_NS < 200 * SECOND for trial in trials)


def test_the_seed_alone_decides_the_trials(hearts):
    def trials(records, seed, *more):
        scores = score(records, attacks=kinds(*more, "ecg-replay"), seed=seed, draws=1)
        return [trial for trial in scores.trials["ecg-replay"] if trial.record == "b"]

    assert trials(hearts[1::-1], 1, "ecg-flat") == trials(hearts[1:2], 1) != trials(hearts[1:2], 2)


@pytest.mark.parametrize(
    ("file", "kind", "starts_ns"),
    [
        ("a.edf", "ecg-replay", [150 * SECOND, 171_234_567_890, 160 * SECOND]),
        ("g.csv", "glucose-up-80", [15 * DAY, 15 * DAY + HOUR, 16 * DAY]),
    ],
)
def test_sharing_the_time_before_attacks_gives_what_a_replay_gives(folder, file, kind, starts_ns):
    policy, attack = load_settings(None)[1], ATTACKS[kind]
    frames = whole(read_recording(folder / file), ("ecg", "ppg", "glucose"))
    bench = PipelineBench(policy, frames)
    bench.untouched()
    for start_ns in (START_NS + offset_ns for offset_ns in starts_ns):
        forged = {attack.signal: forge(attack, frames, start_ns=start_ns)}
        until_ns = start_ns + 2 * attack.usual_duration_ns
        judgement = bench.attacked(forged, start_ns, until_ns, until_ns)
        shown = between(frames | forged, end_ns=until_ns)
        found = replay(policy, file[0], [list(shown.values())]).findings
        raised_ns = [a.raised_ns for a in found.alerts if a.kind == "integrity"]
        assert raised_ns and sorted(judgement.integrity_ns) == raised_ns
        times_ns = shown[attack.signal].times_ns
        for verdict in (Verdict.CONSISTENT, Verdict.MANIPULATED):
            has = judgement.has(verdict, attack.signal, times_ns)
            replayed = judgement._replace(spans=found.spans).has(verdict, attack.signal, times_ns)
            assert has.any() and np.array_equal(has, replayed)


def test_an_alert_at_the_end_of_an_attack_does_not_count(hearts):
    def at_the_end(frames, enrolled_ns):
        frames["ecg"].samples[:] = 0
        return [enrolled_ns - 1, frames["ecg"].end_ns]

    figures = score(hearts[:1], attacks=kinds("ecg-replay"), detector=at_the_end).as_json()
    assert (
        figures["attacks"]["ecg-replay"]["trials"],
        figures["attacks"]["ecg-replay"]["detected"],
    ) == (3, 0)
    assert figures["untouched"]["heart"]["false_episodes"] == 1
    assert figures["untouched"]["heart"]["cannot_judge"] is None


def test_what_cannot_be_mounted_is_counted_with_its_reason(hearts):
    figures = score(hearts[:1], attacks=kinds("ecg-other")).as_json()["attacks"]["ecg-other"]
    assert (figures["trials"], figures["detected"]) == (0, None)
    assert figures["not_mounted"] == {"this attack needs another person's ecg: give a donor": 3}
    for options, text in [
        ({"people": {"a": "1"}}, "lacks b"),
        ({"attacks": kinds("glucose-frozen")}, "no record has"),
    ]:
        with pytest.raises(InputError, match=text):
            score(hearts, **options)


def test_written_records_replay_to_their_labels(folder, tmp_path):
    records = [read_recording(folder / name) for name in ("a.edf", "g.csv")]
    score(records, attacks=kinds("ecg-average", "glucose-frozen"), draws=1, out=tmp_path)
    labels = list(map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines()))
    assert [label["file"] for label in labels] == ["a.ecg-average.1.edf", "g.glucose-frozen.1.csv"]
    for label in labels:
        slices = read_recording(tmp_path / label["file"], patient="p").frames()
        alerts = replay(load_settings(None)[1], "p", slices).findings.alerts
        after_s = [
            (a.raised_ns - parse_time(label["start"])) / SECOND
            for a in alerts
            if a.kind == "integrity"
        ]
        assert min(s for s in after_s if s >= 0) == pytest.approx(label["delay_s"], abs=1)
    with pytest.raises(InputError, match="not empty"):
        score(records, out=tmp_path)


def test_the_command_takes_a_researchers_own_attack_and_detector(folder, vitalward):
    own = "score", folder / "a.edf", "--detector", f"{folder}/own.py:flat_line", "--attack"
    done = vitalward(*own, f"ecg={folder}/own.py:silence", "--attack=ecg-replay", "--format=json")
    silence, replayed = json.loads(done.stdout)["attacks"].values()
    assert (silence["detected"], replayed["detected"]) == (1, 0)
    assert 2 <= silence["median_delay_s"] <= 4
    assert "BY ITS END" in vitalward(*own, "ecg-flat").stdout
    for name, text in [
        ("short", "return 15000 values"),
        ("broken", "own.py:11: ZeroDivisionError"),
    ]:
        assert text in vitalward(*own, f"{folder}/own.py:{name}", status=2).stderr


def test_a_map_of_people_reads_as_spreadsheets_save_it(tmp_path):
    path = tmp_path / "people.csv"
    path.write_bytes("\ufeffOur study\r\nPerson;Record\r\n007; a \r\n;\r\n007;b\r\n".encode())
    assert read_people(path) == {"a": "007", "b": "007"}
    for text, error in [
        ("a,1\n", ":1: no line names"),
        ("record,person\na,1\na,2", ":3: a has two"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=error):
            read_people(path)
