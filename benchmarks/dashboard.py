"""How soon the dashboard shows things, and what watching costs the daemon.

`python -m benchmarks.dashboard [PATIENTS] [history|load]`
"""

import asyncio
import itertools
import sys
import tempfile
import threading
import time
from contextlib import contextmanager

import aiohttp
import numpy as np
from msgspec.structs import replace

from benchmarks.load import loaded
from benchmarks.traffic import cpu_s, find, free_port, log_in, packet
from tests.daemon.running import RunningDaemon
from tests.daemon.web.api import Api, glucose, now_ns
from tests.daemon.web.browser import chromium, page_in, pixels_in
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import DAY, MILLISECOND, MINUTE, SECOND, format_time, parse_time
from vitalward.simulator import VirtualPatient
from vitalward.store import samples

WARD_PAGES, PATIENT_PAGES, TILES_IN_SIGHT = 15, 5, 12
WARM_S, TURN_S, TURNS, PROBING_S = 60, 20, 2, 40

# From a press on a chart's button until the chart has loaded and been drawn.
OPEN = """(button) => new Promise((done) => {
    const [chart, start] = [button.closest(".timeline"), performance.now()];
    button.click();
    new MutationObserver(() => chart.ariaBusy === "false" && done(performance.now() - start))
        .observe(chart, { attributes: true });
})"""
# When each value of the probe, and each newest alarm, was first in a frame that the browser drew.
WATCH = """() => {
    window.seen = { glucose: {}, ecg: {}, alert: {} };
    requestAnimationFrame(function look() {
        const tile = document.querySelector('[data-patient="a-probe"]');
        const shown = {
            glucose: tile?.querySelector(".value")?.textContent,
            ecg: tile?.querySelector("canvas")?.dataset.newest,
            alert: document.querySelector(".worst a")?.hash.split("/")[2],
        };
        setTimeout(() => Object.entries(shown).forEach(([k, v]) => (seen[k][v] ??= Date.now())));
        requestAnimationFrame(look);
    });
}"""


def store_history(daemon):
    """90 days of five-minute glucose, doses and heart rate, and a day of one-second ECG frames."""
    end_ns, signals = now_ns() - MINUTE, ("glucose", "bolus", "basal", "carbs")
    options = {"signals": signals, "glucose_interval_ns": 5 * MINUTE}
    frames = VirtualPatient("p", 1, end_ns - 90 * DAY, **options).frames(end_ns)
    times_ns = np.arange(end_ns - 90 * DAY, end_ns, 10 * SECOND)
    frames.append(Readings("p", "heart_rate", times_ns, np.round(70 + 10 * np.sin(times_ns / DAY))))
    (ecg,) = VirtualPatient("p", 1, 0, signals=("ecg",)).frames(10 * MINUTE)
    seconds = itertools.cycle(ecg.cut(first, first + 250) for first in range(0, 150_000, 250))
    frames += [replace(next(seconds), start_ns=ns) for ns in range(end_ns - DAY, end_ns, SECOND)]
    with daemon.database.write() as connection:
        samples.add(connection, frames)


def history(browser):
    with tempfile.TemporaryDirectory() as folder, page_in(browser) as page:
        daemon = RunningDaemon(folder, free_port)
        store_history(daemon)
        with daemon:
            daemon.device("p").send([glucose("p", [100])]).flush()
            page.goto(f"{daemon.url}/#token={daemon.token()}")
            page.locator(".tile").click()
            for name, index, span, colour in (
                ("90 days of glucose, insulin and carbs", 0, "90 d", "signal-glucose"),
                ("24 hours of ECG and heart rate", 1, "24 h", "signal-ecg"),
                ("90 days of heart rate", 1, "90 d", "signal-ecg"),
            ):
                chart, times_ms = page.locator(".timeline").nth(index), []
                for _ in range(5):
                    page.locator('.timeline[aria-busy="false"]').nth(1).wait_for()
                    times_ms.append(chart.get_by_role("button", name=span).evaluate(OPEN))
                    assert pixels_in(chart.locator(".detail"), colour) > 1_000
                    chart.get_by_role("button", name="1 h", exact=True).evaluate(OPEN)
                report(f"open {name}", times_ms)


def report(name, times_ms):
    median, worst = np.median(times_ms), max(times_ms)
    print(f"{name:<46}{len(times_ms):>4} times: median {median:.0f} ms, worst {worst:.0f} ms")


async def stand_in(http, number):
    """Asks for what a page does. Twenty browsers would starve the load on a small machine."""

    async def poll(every_s, paths):
        await asyncio.sleep(every_s * (number - WARD_PAGES) / PATIENT_PAGES)
        while True:
            for path in paths():
                async with http.get(f"/api/{path}", raise_for_status=True) as answer:
                    await answer.read()
            await asyncio.sleep(every_s)

    def chart(span_ns, *signals):
        over = f"start={format_time(time.time_ns() - span_ns)}"
        traces = (f"patients/{patient}/signals/{name}?{over}&points=1300" for name in signals)
        return [f"alerts?patient={patient}&{over}", *traces]

    patient = f"p{number}"
    async with http.ws_connect("/api/stream") as stream, asyncio.TaskGroup() as polls:
        if number < WARD_PAGES:  # each on tiles of its own, which is the worst case
            watch = [(f"p{number * TILES_IN_SIGHT + i}", "ecg") for i in range(TILES_IN_SIGHT)]
        else:
            watch = [(patient, "ecg"), (patient, "ppg")]
            heart = "ecg", "ppg", "heart_rate", "pulse_rate"
            polls.create_task(poll(5, lambda: [f"patients/{patient}"]))
            polls.create_task(poll(10, lambda: [f"actions?patient={patient}"]))
            polls.create_task(poll(30, lambda: chart(180 * MINUTE, "glucose")))
            polls.create_task(poll(18, lambda: chart(10 * MINUTE, *heart)))
        await stream.send_json({"watch": watch})
        async for _ in stream:
            pass
    raise ConnectionError("a dashboard was dropped")


@contextmanager
def dashboards(url, token):
    async def watch():
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(url, headers=headers) as http:
            await asyncio.gather(*(stand_in(http, n) for n in range(WARD_PAGES + PATIENT_PAGES)))

    loop = asyncio.new_event_loop()
    task = loop.create_task(watch())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        yield
        assert not task.done(), task.exception()
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()


def load(browser, count):
    with loaded(count, WARM_S + 2 * TURNS * TURN_S + PROBING_S) as (daemon, ward, _):
        api, second, used_s = Api(daemon, "nurse", "viewer"), WARM_S, {False: 0, True: 0}

        def turn():
            nonlocal second
            before_s, second = cpu_s(daemon.process.pid), second + TURN_S
            ward.run_until(second)
            return cpu_s(daemon.process.pid) - before_s

        ward.run_until(second)
        for _ in range(TURNS // 2):  # without, with, with, without: a drift cancels
            used_s[False] += turn()
            with dashboards(daemon.url, api.token):
                used_s[True] += turn() + turn()
            used_s[False] += turn()
        alone, watched = (used_s[key] / (TURNS * TURN_S) for key in (False, True))
        print(
            f"{count:,} patients use {alone:.1%} of a core, and {watched:.1%} with "
            f"{WARD_PAGES + PATIENT_PAGES} dashboards: {watched / alone - 1:+.1%}"
        )
        feeder = threading.Thread(target=ward.run_until, args=[second + PROBING_S])
        feeder.start()
        with page_in(browser) as page:
            probe(daemon, api, page, feeder)


def probe(daemon, api, page, feeder):
    """One more patient, whose urgent low keeps their tile first, sends while the load runs."""
    device = log_in(daemon.device_url("a-probe"), "a-probe")
    wave = np.sin(np.arange(250) / 250 * 2 * np.pi)
    device.sendall(packet(glucose("a-probe", [53])))
    page.goto(f"{daemon.url}/#token={api.token}")
    page.locator('[data-patient="a-probe"]').wait_for()
    page.evaluate(WATCH)
    start_ns, sent_ns = now_ns(), {"glucose": {}, "ecg": {}}
    for value in range(52, 22, -1):
        time.sleep(1.013)  # out of step with the daemon's ticks
        if not feeder.is_alive():
            break
        at_ns = time.time_ns() // MILLISECOND * MILLISECOND
        frame = Waveform("a-probe", "ecg", at_ns - SECOND, 250, wave)
        device.sendall(packet(frame) + packet(glucose("a-probe", [value], end_ns=at_ns)))
        if value < 50:  # the tile has its sweep by now
            sent_ns["glucose"][str(value)] = sent_ns["ecg"][format_time(frame.start_ns)] = at_ns
    feeder.join()
    time.sleep(1)
    seen_ms = page.evaluate("seen")
    sent_ns["alert"] = {
        alert["id"]: parse_time(alert["raised"])
        for alert in api(
            f"alerts?rule=GlucoseUrgentLow&start={format_time(start_ns + 2 * SECOND)}"
        )["alerts"]
        if alert["id"] in seen_ms["alert"]  # the bar shows only the newest
    }
    for name, own in sent_ns.items():
        delays_ms = [seen_ms[name].get(key, np.inf) - ns / MILLISECOND for key, ns in own.items()]
        report(f"frame to screen: {name}", delays_ms)


def main():
    raise_open_file_limit()
    count = int(sys.argv[1]) if sys.argv[1:] else 2_500
    parts = sys.argv[2:] or ("history", "load")
    with chromium(find("chromium")) as browser:
        if "history" in parts:
            history(browser)
        if "load" in parts:
            load(browser, count)


if __name__ == "__main__":
    main()
