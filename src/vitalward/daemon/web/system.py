"""The daemon's own state: the rules in force, and how deliveries stand."""

from importlib.metadata import version

from aiohttp import web

from vitalward.daemon.web.calls import DAEMON, answer, ward_of
from vitalward.daemon.web.stream import STREAM
from vitalward.reports.explanation import Words
from vitalward.signals.times import SECOND

routes = web.RouteTableDef()


@routes.get("/api/system")
async def system(request: web.Request) -> web.Response:
    daemon, ward = request.app[DAEMON], ward_of(request)
    return answer(
        {
            "version": version("vitalward"),
            "problem": daemon.problem,
            "patients": len(ward.pipeline.patients),
            "streams": len(request.app[STREAM].viewers),
            "disk_free_bytes": daemon.storage.free_bytes(),
            "channels": await daemon.delivery.status(),
            "health_record": daemon.release.status(),
            "nightscout": daemon.nightscout.status(),
        }
    )


@routes.get("/api/rules")
async def rules(request: web.Request) -> web.Response:
    found = [
        {
            "rule": rule.name,
            "kind": rule.kind,
            "priority": rule.priority,
            "signals": rule.measured,
            "require": str(rule.require),
            "words": Words(rule.parameters, rule.units, rule.shapes).sentence(rule.require),
            "ahead_s": rule.ahead_ns // SECOND or None,
            "clear": rule.clear and str(rule.clear),
            "parameters": dict(rule.parameters),
        }
        for rule in ward_of(request).pipeline.policy.rule_set.rules.values()
    ]
    longest_ns = request.app[DAEMON].handling.terms.longest_snooze_ns
    longest_s = {priority: span_ns // SECOND for priority, span_ns in longest_ns.items()}
    return answer({"rules": found, "longest_snooze_s": longest_s})
