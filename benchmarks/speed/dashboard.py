"""The dashboard in Chromium: wall time until a view has its data and is drawn, and the JS heap."""

from functools import partial

from benchmarks.dashboard import OPEN
from benchmarks.speed import inputs
from benchmarks.speed.inputs import STORE, STORED_ALERTS, STORED_ECG, STORED_GLUCOSE, WARD
from benchmarks.speed.table import Cost, Row
from benchmarks.traffic import find
from tests.daemon.web.browser import chromium, page_in

TITLE = "Dashboard (wall time)"
REPEATS = 3
COUNT_REQUESTS = """{
    const plain = Response.prototype.json, ask = fetch;
    window.waiting = 0;
    window.fetch = (...given) => (waiting++, ask(...given).catch((e) => { waiting--; throw e; }));
    Response.prototype.json = function () { return plain.call(this).finally(() => waiting--); };
}"""
# Until the end of the first of three frames in a row in which nothing is loading.
SHOW = """async (hash) => {
    const start = performance.now();
    location.hash = hash;
    let [quiet, end] = [0, 0];
    while (quiet < 3) {
        await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
        quiet = waiting || document.querySelector('[aria-busy="true"]') ? 0 : quiet + 1;
        if (quiet === 1) end = performance.now();
    }
    return end - start;
}"""


def rows(scale, folder):
    with (
        inputs.stocked(scale, folder) as daemon,
        chromium(find("chromium")) as browser,
        page_in(browser) as page,
    ):
        page.add_init_script(COUNT_REQUESTS)
        page.goto(f"{daemon.url}/#token={daemon.token('admin', 'admin')}")
        page.locator(".tile").first.wait_for()

        def least(draw):
            time_ms = min(draw() for _ in range(REPEATS))
            return Cost(time_ms / 1e3, page.evaluate("performance.memory.usedJSHeapSize") / 2**20)

        def view(address):
            page.evaluate(SHOW, "#/alerts?patient=nobody")
            return page.evaluate(SHOW, address)

        def chart(index, span):
            view("#/patients/p")
            return (
                page.locator(".timeline").nth(index).get_by_role("button", name=span).evaluate(OPEN)
            )

        for name, size, draw in (
            ("The ward", WARD, partial(view, "#/")),
            ("A patient", STORE, partial(view, "#/patients/p")),
            ("The chart of glucose, at 90 d", STORED_GLUCOSE, partial(chart, 0, "90 d")),
            ("The chart of the heart, at 24 h", STORED_ECG, partial(chart, 1, "24 h")),
            ("Alerts", STORED_ALERTS, partial(view, "#/alerts")),
            ("An alert", STORED_ALERTS, partial(view, f"#/alerts/{daemon.alerts()[0].id}")),
            ("The system", WARD, partial(view, "#/system")),
        ):
            yield Row(name, size, partial(least, draw))
