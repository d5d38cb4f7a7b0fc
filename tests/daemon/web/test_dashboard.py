"""The dashboard in a real browser, against a real daemon."""

import json
import re
import signal
import time

import pytest
from playwright.sync_api import expect

from tests.daemon.running import until
from tests.daemon.web.api import Api, glucose, now_ns
from tests.daemon.web.browser import DESK, PHONE, chromium, fits_width, page_in, pixels_in
from vitalward.signals.times import DAY, MINUTE, SECOND, format_time
from vitalward.simulator import Attack, VirtualPatient

MARKUP = "<img src=x onerror=alert(1)>"
# Counts the pulses that the page plays, by pitch.
LISTEN = """{
    window.pulses = {};
    const start = OscillatorNode.prototype.start;
    OscillatorNode.prototype.start = function (at) {
        pulses[this.frequency.value] = (pulses[this.frequency.value] ?? 0) + 1;
        start.call(this, at);
    };
}"""
HIGH_HZ, LOST_HZ = 880, 988


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program("chromium")) as running:
        yield running


@pytest.fixture(scope="module")
def api(daemon):
    return Api(daemon, "admin", "admin")


@pytest.fixture
def page(browser):
    with page_in(browser, timezone_id="Asia/Kolkata") as opened:
        opened.add_init_script(LISTEN)
        yield opened


def visit(page, daemon, token, view=""):
    page.goto(f"{daemon.url}/#token={token}")
    expect(page.get_by_role("heading", name="Ward", include_hidden=True)).to_be_attached()
    assert token not in page.url
    page.goto(f"{daemon.url}/#/{view}")


def tile(page, patient):
    return page.locator(f'.tile[data-patient="{patient}"]')


def hears(page, pitch_hz):
    until(lambda: page.evaluate(f"pulses[{pitch_hz}]"))


def test_a_night_from_login_through_an_alert_and_a_lost_daemon_to_revocation(daemon, api, page):
    device = daemon.device("zed").send([glucose("zed", [110], end_ns=now_ns() - 3 * MINUTE)])
    daemon.device("abe").send([glucose("abe", [100])])
    page.goto(daemon.url)
    page.get_by_label("Your token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("wrong or revoked")).to_be_visible()
    page.get_by_label("Your token").fill(daemon.token("nurse"))
    page.keyboard.press("Enter")
    expect(page.locator(".tile h2")).to_have_text(["abe", "zed"])
    expect(tile(page, "zed")).to_contain_text(re.compile(r"110.*\d min ago"))

    device.send([glucose("zed", [45])])
    expect(page.locator(".tile h2")).to_have_text(["zed", "abe"])
    expect(page).to_have_title("!!! zed: Glucose urgent low · vitalward")
    hears(page, HIGH_HZ)
    page.locator(".worst a").press("Enter")
    expect(page.locator(".cause")).to_contain_text(re.compile("at least 54 mg/dL.*Failed by 9 mg"))
    expect(page.locator("pre")).to_contain_text("glucose >= urgent_low")
    page.get_by_label("Note").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("q")).to_have_text(MARKUP)
    expect(page.get_by_text("Every alert has been answered")).to_be_visible()
    assert api.alert("zed", "GlucoseUrgentLow")["acknowledged"]["by"] == "nurse"

    # A frozen daemon closes no connection, so only its silence can tell.
    page.get_by_role("link", name="Ward", exact=True).click()
    daemon.process.send_signal(signal.SIGSTOP)
    expect(page.get_by_text("No connection to the daemon")).to_be_visible(timeout=10_000)
    expect(tile(page, "zed").locator(".value")).to_have_css("text-decoration-line", "line-through")
    hears(page, LOST_HZ)
    daemon.stop(signal.SIGKILL)
    daemon.start()
    expect(page).to_have_title("!!! zed: Glucose urgent low · vitalward")
    expect(page.locator(".banner.alarm")).to_have_count(0)
    expect(page.locator(".tile .value")).to_have_text(["45", "100"])
    expect(tile(page, "abe")).to_contain_text("Glucose learning")
    expect(tile(page, "zed").get_by_title("acknowledged by nurse")).to_be_visible()

    api("users/nurse", method="DELETE")
    expect(page.get_by_text("Your login has ended")).to_be_visible()
    assert "zed" not in page.content()


def test_a_page_that_nobody_has_touched_warns_that_it_is_silent(daemon, api, page):
    # Playwright's own scripts count as a touch, so this page is asked only through the protocol.
    page.goto(f"{daemon.url}/#token={api.token}")
    protocol = page.context.new_cdp_session(page)
    ask = {"expression": "document.body.innerText", "userGesture": False}
    until(lambda: "Alarms are silent" in protocol.send("Runtime.evaluate", ask)["result"]["value"])
    page.keyboard.press("Space")
    expect(page.get_by_text("Alarms are silent")).to_have_count(0)


def test_nothing_answered_quietened_or_left_from_before_hides_an_alarm(daemon, api, page):
    """The stream is played by hand, for states that a daemon passes through too briefly."""
    sockets = []
    page.route_web_socket("**/api/stream", lambda socket: sockets.append(socket))

    def tell(changes=(), *, full=False, problem=None):
        state = {"time": format_time(time.time_ns()), "problem": problem, "full": full}
        changes = {field: {"flo": value} for field, value in dict(changes).items()}
        sockets[-1].send(json.dumps({"type": "ward", **state, "changes": changes}))

    daemon.device("flo").send([glucose("flo", [45])])
    waiting = api.alert("flo", "GlucoseUrgentLow")
    api(f"alerts/{waiting['id']}/acknowledge", {})
    answered = api.alert("flo", "GlucoseUrgentLow")
    waiting |= {"id": "earlier", "resolved": waiting["raised"]}
    rates = {"heart_rate": 4, "pulse_rate": 58}
    ward = {"alerts": [answered, waiting], "freshness": dict.fromkeys(rates, "fresh"), **rates}
    visit(page, daemon, api.token)
    until(lambda: page.title() and sockets)
    tell(ward, full=True)
    expect(tile(page, "flo")).to_have_class(re.compile("sounding high"))
    expect(tile(page, "flo").locator(".heart_rate")).to_contain_text("pulse 58")
    flat = {"patient": "flo", "signal": "ecg", "step_s": 0.01, "values": [0] * 100}

    def shows_a_flat_line():
        frames = [flat | {"start": format_time(time.time_ns())}]
        sockets[-1].send(json.dumps({"type": "frames", "frames": frames}))
        return pixels_in(tile(page, "flo").locator("canvas"), "signal-ecg") > 10

    until(shows_a_flat_line)
    tell({"alerts": [answered | {"rule": "Asystole", "signals": ["ecg"]}]})
    expect(tile(page, "flo").locator(".heart_rate")).not_to_contain_text("pulse")

    banner, quiet = page.locator(".banner.alarm"), page.get_by_role("button", name="Quiet")
    tell(problem="Stopped")
    expect(banner).to_contain_text("Stopped")
    quiet.click()
    expect(quiet).to_have_attribute("aria-pressed", "true")
    tell()
    expect(banner).to_have_count(0)
    tell(problem="Stopped")
    expect(quiet).to_have_attribute("aria-pressed", "false", timeout=3_000)

    old = sockets[-1]
    old.close()
    until(lambda: page.title() and sockets[-1] is not old)
    tell()
    expect(banner).to_contain_text("still reading its patients")
    tell(ward, full=True)
    expect(banner).to_have_count(0)


def test_a_clinician_snoozes_sets_limits_pauses_and_discharges(daemon, api, page):
    daemon.device("cy").send([glucose("cy", [200] * 5, step_ns=5 * MINUTE)])
    alert = api.alert("cy", "GlucoseHigh")
    visit(page, daemon, daemon.token("doctor"), f"alerts/{alert['id']}")
    dialog = page.get_by_role("dialog")

    def act(button, confirm=None):
        page.get_by_role("button", name=button, exact=True).click()
        dialog.get_by_role("button", name=confirm or button).click()
        expect(dialog).to_have_count(0)

    act("Snooze")
    expect(page.get_by_text("Glucose high is snoozed until")).to_be_visible()
    page.get_by_role("link", name="cy", exact=True).click()
    page.get_by_role("button", name="End snooze").click()
    until(lambda: not api("patients/cy")["snoozes"])

    page.get_by_role("button", name="mg/dL").click()
    expect(page.locator(".glucose .value")).to_have_text("11.1")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Last 14 days").click()
    expect(opened.value.locator("article")).to_contain_text(re.compile(r"Asia/\w+.*11\.1"))
    assert opened.value.evaluate("document.styleSheets.length") == 1  # its policy lets it in
    opened.value.close()
    page.get_by_role("button", name="Edit limits").click()
    dialog.locator("[name=low]").fill("80")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("check the unit")
    dialog.locator("[name=low]").fill("4,4")
    page.keyboard.press("Enter")
    expect(page.get_by_text("4.4 mmol/L own")).to_be_visible()
    own = [limit for limit in api("patients/cy")["limits"] if limit["source"] == "clinician"]
    assert [(limit["name"], limit["value"]) for limit in own] == [("low", 79)]

    act("Pause")
    expect(page.get_by_text("Paused by doctor")).to_be_visible()
    act("Resume")
    act("Learn again")
    act("Discharge")
    expect(page.get_by_role("cell", name="Discharged")).to_be_visible()
    page.get_by_role("link", name="Ward", exact=True).click()
    expect(page.get_by_role("button", name="Discharged 1")).to_be_visible()
    expect(tile(page, "cy")).to_have_count(0)
    page.keyboard.press("/")
    page.keyboard.type("CY")
    expect(page.locator(".tile .head")).to_have_text(["cyDischarged"])


def test_a_forged_ecg_is_swept_live_shaded_explained_and_released(daemon, api, page):
    start_ns, signals = now_ns() - 10 * MINUTE, ("ecg", "ppg")
    attack = Attack("ecg-other", 150 * SECOND)
    patient, device = (
        VirtualPatient("di", 3, start_ns, (), attack, signals=signals),
        daemon.device("di"),
    )
    # A second at a time, as a device does: ten minutes of ECG ahead of any pulse are judged alone.
    for end_ns in range(start_ns + SECOND, now_ns(), SECOND):
        device.send(patient.frames(end_ns))
    device.flush()
    alert = api.alert("di", "EcgManipulated")
    visit(page, daemon, api.token, "patients/di")
    sweep = page.locator(".wave.ecg canvas")
    until(lambda: device.send(patient.frames(now_ns())) and sweep.get_attribute("data-newest"))
    until(lambda: pixels_in(sweep, "signal-ecg") > 300)
    page.set_viewport_size({"width": 1, "height": 1})
    page.wait_for_function("() => new Promise((done) => setTimeout(done, 200, true))")
    page.set_viewport_size(DESK)

    page.goto(f"{daemon.url}/#/alerts/{alert['id']}")
    expect(page.get_by_text(re.compile(r"[1-9]\d* of the last 16 beats fell"))).to_be_visible()
    chart, readout = page.locator("canvas.detail"), page.locator(".readout")
    until(lambda: pixels_in(chart, "manipulated") > 200 and pixels_in(chart, "signal-ppg") > 200)
    before = readout.text_content()
    chart.press("ArrowLeft")
    expect(readout).not_to_have_text(before)
    chart.press("ArrowRight")
    expect(readout).to_have_text(before)
    hour = (int(alert["raised"][11:13]) * 60 + int(alert["raised"][14:16]) + 330) % 1_440
    expect(page.locator(".facts")).to_contain_text(f"{hour // 60:02}:{hour % 60:02}:")

    until(lambda: "manipulated" in str(api("patients/di/quarantine")))
    page.reload()
    page.get_by_role("row", name="Manipulated").get_by_role("button", name="Release").click()
    page.get_by_label("Why it can be trusted").fill(MARKUP)
    page.get_by_role("checkbox").check()
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="Manipulated")).to_contain_text(MARKUP)
    spans = api("patients/di/quarantine?signal=ecg")["spans"]
    assert [span["verdict"] for span in spans if span["released"]] == ["manipulated"]


def test_every_view_fits_a_phone_and_offers_a_viewer_nothing_to_do(daemon, api, browser):
    name = "long" * 16
    daemon.device(name).send([glucose(name, [40], end_ns=now_ns() - DAY)])
    api("devices", {"patient": name, "label": MARKUP}, status=201)
    alert = api.alert(name, "GlucoseUrgentLow")
    views = {
        "": "stale, 24 h ago",
        f"patients/{name}": "Glucose longest unjudged",
        f"alerts/{alert['id']}": "Only a clinician",
        "alerts": "Who did what",
        "system": "glucose >= urgent_low",
    }
    actions = re.compile("Acknowledge|Snooze|Pause|Discharge$|Edit|Release|Revoke|Add")
    with page_in(browser, viewport=PHONE) as page:
        visit(page, daemon, daemon.token("porter", "viewer"))
        for view, text in views.items():
            page.goto(f"{daemon.url}/#/{view}")
            expect(page.get_by_text(text).first).to_be_visible()
            assert fits_width(page), view
            expect(page.get_by_role("button", name=actions)).to_have_count(0)
        visit(page, daemon, api.token, "system")
        expect(page.get_by_text(MARKUP)).to_be_visible()
        assert fits_width(page)


def test_a_daemon_that_has_stopped_monitoring_says_so_on_the_page(start, page):
    daemon = start(settings="disk_reserve_mb: 1000000000")
    with daemon.starting(lambda: daemon.request("/-/healthy")[0] == 200):
        visit(page, daemon, daemon.token())
        expect(page.locator(".banner.alarm")).to_contain_text("Monitoring stopped: only")
        expect(page).to_have_title(re.compile("not being monitored"))
        page.locator(".worst a").click()
        expect(page.get_by_text("from its own clock and state")).to_be_visible()
