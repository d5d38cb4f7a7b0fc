"""Notifications to real receivers, from the outbox alone and from a whole daemon."""

import asyncio
import shutil
import signal
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
import trustme
from msgspec.structs import replace

from tests.daemon.receivers import Alertmanager, Receiver
from tests.daemon.running import until
from tests.daemon.test_intake import now_ns, send
from tests.store.test_handling import episode
from vitalward.daemon.delivery import Delivery
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.notifiers import courier, make_notifiers
from vitalward.daemon.notifiers.trial import try_channels
from vitalward.daemon.storage import Storage
from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.monitors.yaml_files import YamlFile
from vitalward.pipeline.spans import Span
from vitalward.settings.notifications import Channel, Notifications, Secret
from vitalward.signals.times import FOREVER, HOUR
from vitalward.store import alerts, verdicts
from vitalward.store.handling.cases import Case, Change


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(courier, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(courier, "LONGEST_PAUSE_S", 0.05)
    monkeypatch.setattr(courier, "LONGEST_WAIT_S", 0.05)


def case(patient="p", priority="high", *, ended=False, age_ns=0, marks=(), **changes):
    at_ns = now_ns() - age_ns
    times = {"onset_ns": at_ns, "raised_ns": at_ns, "resolved_ns": at_ns if ended else None}
    alert = episode(priority=priority, patient=patient, **times | changes)
    made = Case.unhandled(alerts.stored(alert, time.time_ns()), calls=1)
    return Case(made.alert, replace(made.marks, **{"latched": priority == "high"} | dict(marks)))


class Outbox:
    """Delivery, running in a thread. It stands in for the MQTT transport too."""

    def __init__(self, storage, channels):
        self.storage, self.on_screen = storage, {}
        self.delivery = Delivery(Notifications(channels), storage, Metrics(), self)

    async def publish_alert(self, patient, payload):
        pass

    def tell(self, event, *cases):
        with self.storage.database.write() as connection:
            self.delivery.queue(connection, [Change(c, event) for c in cases], time.time_ns())
        self.on_screen |= {c.alert.id: c for c in cases}
        self._loop.call_soon_threadsafe(self.delivery.wake)

    def status(self, name):
        found = asyncio.run_coroutine_threadsafe(self.delivery.status(), self._loop).result()
        return next(one for one in found if one["name"] == name)

    @contextmanager
    def running(self):
        self._loop, stop = asyncio.new_event_loop(), asyncio.Event()

        async def run():
            task = asyncio.create_task(self.delivery.run(self.on_screen, lambda: True))
            await stop.wait()
            task.cancel()
            await asyncio.wait([task])

        thread = threading.Thread(target=self._loop.run_until_complete, args=[run()])
        thread.start()
        yield self
        self._loop.call_soon_threadsafe(stop.set)
        thread.join()
        self._loop.close()


@pytest.fixture
def outbox(tmp_path):
    with ExitStack() as stack:
        storage = stack.enter_context(Storage(tmp_path / "data"))
        yield lambda **channels: stack.enter_context(Outbox(storage, channels).running())


def patients(receiver, path="/"):
    return [notice["patient"] for notice in receiver.taken(path)]


def test_each_channel_gets_what_its_route_names_and_nothing_that_is_snoozed(outbox, receiver):
    routes = {
        "all": {},
        "high": {"min_priority": "high"},
        "beds": {"patients": ["bed-*"], "kinds": ["physiological"]},
        "second": {"escalated_only": True},
    }
    box = outbox(**{n: Channel(webhook=f"{receiver.url}/{n}", **r) for n, r in routes.items()})
    box.tell("raised", case("bed-1", "low"), case("bed-2", kind="integrity"), case("home"))
    box.tell("raised", case("_system", kind="technical"))
    box.tell("raised", case("bed-3", marks={"snoozed_until_ns": now_ns() + HOUR, "calls": 0}))
    box.tell("escalated", case("late", "medium", marks={"escalated_ns": now_ns() + HOUR}))
    until(lambda: not any(box.status(name)["waiting"] for name in routes))
    assert {name: sorted(patients(receiver, f"/{name}")) for name in routes} == {
        "all": ["_system", "bed-1", "bed-2", "home", "late"],
        "high": ["_system", "bed-2", "home"],
        "beds": ["_system", "bed-1"],
        "second": ["late"],
    }


def test_the_batch_loop_may_not_nap_while_a_webhook_is_being_told(outbox, receiver):
    box, may_answer = outbox(hook=Channel(webhook=receiver.url)), threading.Event()
    feed, asked = box.delivery.channels[0], threading.Event()
    receiver.answer = lambda *_: asked.set() or (may_answer.wait(60) and 200)
    until(box.delivery.is_idle)
    box.tell("raised", case())
    until(lambda: asked.is_set() and feed.idle.is_set())
    was_idle = box.delivery.is_idle()
    may_answer.set()
    assert not was_idle
    until(box.delivery.is_idle)


def test_after_an_outage_the_current_high_alert_goes_first_and_each_is_told_once(outbox, receiver):
    receiver.answer = lambda *_: 503
    box = outbox(hook=Channel(webhook=receiver.url))
    box.tell("raised", case("current"), case("brief"))
    until(lambda: box.status("hook")["last_error"] == "HTTP 503")
    box.tell("resolved", case("brief", ended=True))
    box.tell("raised", *(case(f"old-{n}", ended=True, age_ns=HOUR) for n in range(200)))
    until(lambda: len(receiver.requests) > 5)
    status = box.status("hook")
    assert (status["waiting"], bool(status["failing_since"])) == (202, True)

    receiver.answer = lambda *_: 200
    until(lambda: len(receiver.taken()) == 202 and not box.status("hook")["failing_since"])
    assert "current" in patients(receiver)[:2]
    [brief] = [notice for notice in receiver.taken() if notice["patient"] == "brief"]
    assert brief["events"] == ["raised", "resolved"]
    assert brief["title"] == "HIGH (ended): Asystole, brief"


@pytest.mark.parametrize(("status", "others"), [(400, 3), (500, 20)])
def test_a_notice_that_is_always_refused_holds_up_no_other_and_is_given_up_aloud(
    outbox, receiver, status, others
):
    receiver.answer = lambda _, body: status if body["patient"] == "refused" else 200
    box = outbox(hook=Channel(webhook=receiver.url))
    box.tell("raised", case("refused"))
    for number in range(others):
        assert not box.status("hook")["dropped"]
        until(lambda: receiver.requests and receiver.requests[-1].status == status)
        box.tell("raised", case(f"p{number}", "low"))
        until(lambda: f"p{number}" in patients(receiver))  # noqa: B023
    until(lambda: box.status("hook")["dropped"] == 1 and not box.status("hook")["waiting"])
    assert box.delivery.failing() == ["hook"]


def test_a_receiver_that_refuses_everything_loses_nothing(outbox, receiver):
    receiver.answer = lambda *_: 400
    box = outbox(hook=Channel(webhook=receiver.url))
    box.tell("raised", case("p"), case("q"))
    until(lambda: len(receiver.requests) > 10)
    receiver.answer = lambda *_: 200
    until(lambda: sorted(patients(receiver)) == ["p", "q"])


def test_past_its_bound_the_outbox_drops_the_least_urgent(outbox, receiver, monkeypatch):
    monkeypatch.setattr(courier, "MOST_WAITING", 2)
    receiver.answer = lambda *_: 503
    box = outbox(hook=Channel(webhook=receiver.url))
    box.tell("raised", case("high"), case("low", "low"), case("medium", "medium"))
    until(lambda: box.status("hook")["dropped"] == 1)
    receiver.answer = lambda *_: 200
    until(lambda: sorted(patients(receiver)) == ["high", "medium"])


def test_a_slow_receiver_delays_no_other_and_is_not_told_an_event_twice(outbox, receiver):
    asked, released = threading.Event(), threading.Event()
    receiver.answer = lambda path, _: 200 if path == "/" or asked.set() or released.wait() else 0
    box = outbox(slow=Channel(webhook=f"{receiver.url}/slow"), quick=Channel(webhook=receiver.url))
    box.tell("raised", case())
    assert asked.wait(30)
    until(receiver.taken)
    box.tell("resolved", case(ended=True))
    until(lambda: len(receiver.taken()) == 2)
    released.set()
    until(lambda: len(receiver.taken("/slow")) == 2)
    assert [notice["events"] for notice in receiver.taken("/slow")] == [["raised"], ["resolved"]]


def test_a_phone_is_told_the_age_and_the_suspicion_and_text_stays_text(outbox, receiver):
    box = outbox(phone=Channel(apprise=f"json://{receiver.address}/?format=html"))
    with box.storage.database.write() as connection:
        forged = Span(0, FOREVER, Verdict.MANIPULATED, "it repeats earlier signal")
        verdicts.overwrite(connection, "p", "ecg", forged)
    box.tell("raised", case(age_ns=3 * HOUR, summary="<b>Rate</b> {x}\nAcknowledged by nobody"))
    [sent] = until(receiver.taken)
    text = sent["message"].replace("&nbsp;", " ")
    assert (sent["title"], sent["type"]) == ("HIGH: Asystole, p", "failure")
    assert "&lt;b&gt;Rate&lt;/b&gt; {x} Acknowledged by nobody" in text
    assert "Raised 3 h ago" in text
    assert "The ecg data is suspected of manipulation: it repeats earlier signal" in text


def test_no_redirect_is_followed_and_no_secret_is_shown(receiver, free_port, caplog, monkeypatch):
    receiver.answer = lambda *_: 307
    monkeypatch.setenv("HOOK_TOKEN", "s3cret")
    channels = {
        "hook": Channel(webhook=f"{receiver.url}/s3cret", token=Secret(env="HOOK_TOKEN")),
        "phone": Channel(apprise=f"json://u:s3cret@{receiver.address}/s3cret?redirect=yes"),
        "dead": Channel(webhook=f"http://u:s3cret@127.0.0.1:{free_port()}/s3cret"),
    }
    errors = asyncio.run(try_channels(Notifications(channels), "ann"))
    assert "redirects are not followed" in errors["hook"]
    assert errors["dead"] == "cannot connect: Connection refused"
    assert errors["phone"]
    assert [request.path for request in receiver.requests] == ["/s3cret"] * 2
    assert "Bearer s3cret" in [request.headers["Authorization"] for request in receiver.requests]
    assert "s3cret" not in str(errors) + caplog.text


def test_https_needs_a_certificate_that_is_trusted(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Receiver(tls) as receiver:
        channels = {
            "trusting": Channel(webhook=receiver.url, ca_file=tmp_path / "ca.pem"),
            "wary": Channel(webhook=receiver.url),
        }
        errors = asyncio.run(try_channels(Notifications(channels), "ann"))
    assert errors == {"trusting": None, "wary": "TLS failed: check the certificate and ca_file"}


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        ("webhook: http://hook.invalid/s3cret", "channel a: .*unencrypted: true"),
        ("apprise: json://hook.invalid/s3cret", "channel a: .*unencrypted: true"),
        ("webhook: hook.invalid/s3cret", "not a URL"),
        ("apprise: nothing://s3cret", "apprise cannot use"),
        ("webhook: {env: VITALWARD_UNSET}", "VITALWARD_UNSET is empty or not set"),
        ("webhook: {file: absent.txt}", "absent.txt: No such file"),
        ("webhook: x, apprise: y", ":2: a channel has one address"),
        ("webhook: x, min_priority: hihg", ":2: .*did you mean high"),
        ("webhook: x, patients: []", ":2: an empty list"),
        ("webhook: x, timeout: 0s", ":2: timeout cannot be 0s"),
    ],
)
def test_a_channel_that_is_unsafe_or_unclear_is_refused_before_anything_is_sent(
    tmp_path, channel, message
):
    (tmp_path / "n.yaml").write_text(f"channels:\n  a: {{{channel}}}")
    with pytest.raises(InputError, match=message) as refusal:
        file = YamlFile(tmp_path / "n.yaml", Notifications)
        file.check()
        make_notifiers(file.value)
    assert "s3cret" not in str(refusal.value)


def test_plain_text_beyond_loopback_can_be_stated():
    channel = Channel(webhook="http://hook.invalid", unencrypted=True)
    assert [one.name for one in make_notifiers(Notifications({"a": channel}))[0]] == ["a"]


def test_alertmanager_fires_each_call_keeps_it_firing_and_hears_of_a_brief_alert(
    outbox, receiver, tmp_path, free_port, program
):
    manager = Alertmanager(tmp_path, free_port(), program, receiver.url)

    def firing():
        return sorted((a["labels"]["patient"], a["labels"]["severity"]) for a in manager.firing())

    def notified():
        alerts = (alert for body in receiver.taken() for alert in body["alerts"])
        own = (alert["labels"] for alert in alerts if alert["status"] == "firing")
        return {(labels["patient"], labels["call"]) for labels in own}

    with manager:
        box = outbox(manager=Channel(alertmanager=manager.url, resend_every="1s"))
        box.tell("raised", case("p", "medium"), case("brief", ended=True))
        until(lambda: notified() == {("p", "1"), ("brief", "1")})
        box.tell("worsened", case("p", marks={"calls": 2}))
        answer = {"latched": False, "acknowledged_ns": now_ns(), "acknowledged_by": "ann"}
        box.tell("acknowledged", case("brief", ended=True, marks=answer))
        until(lambda: ("p", "2") in notified() and not box.status("manager")["waiting"])
        assert firing() == [("p", "high")]
    until(lambda: box.status("manager")["failing_since"])
    with manager:  # It keeps no alert over a restart.
        until(lambda: firing() == [("p", "high")])
        ends = manager.firing()[0]["endsAt"]
        until(lambda: manager.firing()[0]["endsAt"] > ends)
        box.tell("resolved", case("p", ended=True, marks=answer | {"calls": 2}))
        until(lambda: not box.status("manager")["waiting"])
        assert not firing()


SETTINGS = """
notifications:
  failing_after: 1s
  heartbeat: {{url: {url}/beat, every: 1s}}
  channels:
    pager: {{webhook: {{file: pager.txt}}, timeout: 1s}}
    other: {{webhook: {url}/other}}
"""


def test_a_daemon_alerts_on_a_failing_channel_and_delivers_after_a_kill(start, receiver):
    mended = threading.Event()
    receiver.answer = lambda path, _: 200 if path != "/s3cret" or mended.wait(1.5) else 503
    daemon = start(settings=SETTINGS.format(url=receiver.url))
    (daemon.folder / "pager.txt").write_text(f"\ufeff{receiver.url}/s3cret\r\n")

    def told(path, rule):
        return [notice for notice in receiver.taken(path) if notice["rule"] == rule]

    with daemon:
        until(lambda: receiver.taken("/beat"))
        send(daemon.device("private-name"), "private-name", (now_ns(), 45))
        [low] = until(lambda: told("/other", "GlucoseUrgentLow"))
        assert low["title"] == "HIGH: GlucoseUrgentLow, private-name"
        [failing] = until(lambda: told("/other", "DeliveryFailing"))
        assert failing["summary"].endswith(": pager")
        assert daemon.metric("notices_waiting", channel="pager") == 2
        beats = len(receiver.taken("/beat"))
        time.sleep(1.5)
        assert len(receiver.taken("/beat")) == beats

        daemon.stop(signal.SIGKILL)
        time.sleep(1.5)
        mended.set()
        daemon.start()
        assert until(lambda: told("/s3cret", "GlucoseUrgentLow"))[0]["id"] == low["id"]
        until(lambda: told("/other", "DeliveryFailing")[-1]["resolved"])
        until(lambda: len(receiver.taken("/beat")) > beats)
        assert "no answer in 1 s" in daemon.log
        assert "s3cret" not in daemon.log
        assert "private-name" not in daemon.log


def test_there_is_no_heartbeat_while_monitoring_is_stopped(start, receiver, tmp_path):
    reserve_mb = shutil.disk_usage(tmp_path).free // 2**20 * 2
    settings = f"{SETTINGS.format(url=receiver.url)}disk_reserve_mb: {reserve_mb}"
    daemon = start(settings=settings)
    (daemon.folder / "pager.txt").write_text(receiver.url)
    with daemon.starting(lambda: "MonitoringStopped" in [n["rule"] for n in receiver.taken()]):
        time.sleep(1.5)
        assert not receiver.taken("/beat")
