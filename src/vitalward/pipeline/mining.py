"""From what a user asks `rules learn` for, and a recording, to a trial of candidates."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from vitalward.errors import InputError, suggest
from vitalward.monitors.mining import Trial, candidates
from vitalward.monitors.parameters import parse_amount
from vitalward.monitors.rules import Rule, RuleSet
from vitalward.pipeline.pipeline import as_rules_see
from vitalward.pipeline.replay import Replay
from vitalward.settings import Policy, load_settings
from vitalward.settings.limits import limits_of, resolve
from vitalward.signals.frames import Frame

FORMULA_ALERT = "Learned"
_MOST_SAMPLES = 20_000_000  # 480 MB

# Each parameter's two ends as they were written, with their unit, or None for its usual range.
Ranges = Mapping[str, tuple[str, str] | None]


def parse_ranges(texts: Iterable[str]) -> Ranges:
    """Each is NAME or NAME=LEAST..MOST, with a unit after both or after the last."""
    ranges: dict[str, tuple[str, str] | None] = {}
    for text in texts:
        name, given, span = (part.strip() for part in text.partition("="))
        least, dots, most = span.partition("..")
        if given and not dots:
            raise InputError(f"--parameter {text[:60]}: write a range, as in low=50..90mg/dL")
        if given and not parse_amount(least)[1]:
            least = f"{least} {parse_amount(most)[1]}"
        ranges[name] = (least.strip(), most.strip()) if given else None
    return ranges


def policy_with(config: Path | None, files: Sequence[Path], formula: str, ranges: Ranges) -> Policy:
    """The policy in force, with a formula as one more rule. It is checked as a rule file's is."""
    known = load_settings(config, files)[1].rule_set.parameters
    declared = {name: ends[0] for name, ends in ranges.items() if ends and name not in known}
    entry = {"alert": FORMULA_ALERT, "require": formula}
    with TemporaryDirectory() as folder:
        path = Path(folder, "formula.yaml")
        path.write_text(json.dumps({"parameters": declared, "rules": [entry]}))
        try:
            return load_settings(config, [*files, path])[1]
        except InputError as error:
            place = rf"{re.escape(str(path))}:\d+: ({FORMULA_ALERT}: require[:,] )?"
            mend = "\nA parameter of your own needs its range, as in --parameter limit=50..90mg/dL"
            hint = mend * ("is no signal or parameter" in str(error))
            raise InputError(re.sub(place, "--formula: ", str(error)) + hint) from None


def choices_in(rule_set: RuleSet, ranges: Ranges) -> dict[str, list[float]]:
    limits, choices = limits_of(rule_set), {}
    for name, ends in ranges.items():
        if name not in limits:
            raise InputError(f"there is no parameter {name[:40]!r}; {suggest(name, limits)}")
        span = [resolve(limits, {name: end})[name] for end in ends] if ends else limits[name].reach
        if not span or span[0] == span[1]:
            unit = limits[name].parameter.unit
            raise InputError(f"{name} needs a range: write --parameter '{name}=LEAST..MOST{unit}'")
        choices[name] = candidates(float(min(span)), float(max(span)))
    return choices


def rules_naming(rule_set: RuleSet, names: Iterable[str], alerts: Sequence[str]) -> list[Rule]:
    """The rules that `alerts` lists, or else all in whose `require` one of the parameters is."""
    for alert in alerts:
        if alert not in rule_set.rules:
            raise InputError(f"there is no rule {alert[:64]!r}; {suggest(alert, rule_set.rules)}")
        if rule_set.rules[alert].ahead_ns:
            raise InputError(f"{alert} is judged on the forecast: learn from a rule on readings")
    among = [rule_set.rules[alert] for alert in alerts] or rule_set.rules.values()
    chosen: dict[str, Rule] = {}
    for name in names:
        own = {r.name: r for r in among if name in r.require.names and not r.ahead_ns}
        if not own:
            raise InputError(f"none of these rules requires anything of {name}: leave it out")
        # A warning is raised by its chance too, so no value of a measured limit would quiet it.
        measured = {rule.name: rule for rule in own.values() if alerts or not rule.foreseen}
        chosen |= measured or own
    return list(chosen.values())


def trial_of(
    policy: Policy, rules: Sequence[Rule], patient: str, slices: Iterable[Sequence[Frame]]
) -> Trial:
    """Replay a recording once, and keep what the rules read."""
    rule_set = RuleSet({rule.name: replace(rule, patients=None) for rule in rules}, {})
    run, batches, samples = Replay(replace(policy, rule_set=rule_set), patient), [], 0
    for frames in slices:
        seen = as_rules_see(run.feed(frames).series)
        kept = {name: seen[name] for name in rule_set.signals & seen.keys()}
        batches.append((kept, max(end_ns for _, end_ns in run.extents_ns.values())))
        if (samples := samples + sum(len(one.slots) for one in kept.values())) > _MOST_SAMPLES:
            raise InputError(f"the rules read over {_MOST_SAMPLES:,} samples: give less time")
    span_ns = min(start_ns for start_ns, _ in run.extents_ns.values()), batches[-1][1]
    values = {name: value for rule in rules for name, value in rule.parameters.items()}
    return Trial(
        rules, policy.catalogue, batches, span_ns, values | {**policy.parameters.get(patient, {})}
    )
