"""Forecasts and shapes in the API, the metrics and a real browser, against a real daemon."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.daemon.running import RunningDaemon, until
from tests.daemon.web.api import Api, glucose, now_ns
from tests.daemon.web.browser import PHONE, chromium, fits_width, page_in, pixels_in
from tests.daemon.web.test_dashboard import tile, visit
from tests.monitors.driving import write
from tests.pipeline.test_forecasts import RULES
from vitalward.signals.frames import Readings
from vitalward.signals.times import HOUR, MINUTE

FALLING = np.round(np.r_[[150] * 18, 150:71:-6] + np.random.default_rng(0).normal(0, 2, 32))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, free_port):
    folder = tmp_path_factory.mktemp("forecasts")
    settings = f"rules: [{write(folder, RULES)}]\nforecast_model: {write(folder, '', 'empty')}\n"
    with RunningDaemon(folder, free_port, settings=settings) as running:
        token = running.token()  # Tiles follow the batches from when this first answers.
        until(lambda: running.request("/api/patients", token=token)[0] == 200)
        bolus = Readings("ann", "bolus", np.array([now_ns() - 2 * HOUR]), np.array([4.0]))
        running.device("ann").send([bolus, glucose("ann", FALLING, step_ns=5 * MINUTE)]).flush()
        running.device("bo").send([glucose("bo", [100])]).flush()
        running.device("cy").send([glucose("cy", FALLING[:18], step_ns=5 * MINUTE)]).flush()
        running.device("di").send([glucose("di", FALLING - 25, step_ns=5 * MINUTE)]).flush()
        yield running


@pytest.fixture(scope="module")
def api(daemon):
    return Api(daemon, "admin", "admin")


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program("chromium")) as running:
        yield running


def test_the_api_and_metrics_give_each_forecast_or_say_why_not(daemon, api):
    forecast = api("patients/ann/forecast")
    assert np.all(np.diff([forecast[path] for path in ("lower", "predicted", "upper")], axis=0) > 0)
    assert forecast["low_risk_percent"] > 10
    assert "under 15 minutes" in api("patients/bo/forecast")["reason"]
    api("patients/nobody/forecast", status=404)
    assert daemon.request("/api/patients/ann/forecast")[0] == 401
    assert daemon.metric("forecasts", forecast="absent") == 1


def test_the_daemon_says_that_it_refused_its_model_file(daemon):
    assert daemon.metric("forecast_model_refused") == 1
    assert "The shipped forecast model is used" in daemon.log
    [refused] = until(lambda: daemon.alerts("ForecastModelRefused"))
    assert "corrupt" in refused.summary
    assert "The shipped forecast model is used" in refused.summary
    assert refused.resolved_ns is None


def test_a_forecast_is_on_the_tile_the_chart_and_the_pages_of_its_alerts(daemon, api, browser):
    with page_in(browser) as page:
        visit(page, daemon, api.token)
        expect(tile(page, "cy").locator(".ahead")).to_contain_text("in 30 min")
        expect(tile(page, "ann")).to_contain_text("Glucose low expected")
        expect(tile(page, "ann").locator(".ahead")).to_have_count(0)
        assert api.alert("di", "GlucoseLowExpected")
        expect(tile(page, "di")).to_contain_text("Glucose urgent low")
        expect(tile(page, "di")).not_to_contain_text("expected")
        page.goto(f"{daemon.url}/#/alerts")
        expect(page.get_by_text("The shipped forecast model is used").last).to_be_visible()
        page.goto(f"{daemon.url}/#/patients/bo")
        expect(page.locator(".forecast")).to_contain_text("No forecast: there are under 15 minutes")
        page.goto(f"{daemon.url}/#/patients/ann")
        expect(page.locator(".forecast.trusted")).to_contain_text("9 times in 10 between")
        expect(page.locator(".vital.iob")).to_contain_text("Insulin on board")
        until(lambda: pixels_in(page.locator("canvas.detail"), "signal-iob") > 300)

        page.goto(f"{daemon.url}/#/alerts/{api.alert('ann', 'GlucoseLowExpected')['id']}")
        expect(page.get_by_text("by which glucose is at least 70 mg/dL")).to_be_visible()
        expect(page.locator("ul.parts li.cause").first).to_be_visible()

        page.goto(f"{daemon.url}/#/alerts/{api.alert('ann', 'LowSoon')['id']}")
        expect(page.get_by_text("with 80% confidence")).to_be_visible()
        expect(page.get_by_text("the true margin is above the bound")).to_be_visible()
        drawn = page.get_by_role("img", name="Glucose, in mg/dL")
        until(lambda: pixels_in(drawn, "signal-glucose") > 30)
        page.set_viewport_size(PHONE)
        until(lambda: fits_width(page))

        page.goto(f"{daemon.url}/#/alerts/{api.alert('ann', 'Sliding')['id']}")
        expect(page.locator(".parts")).to_contain_text("The shape slide is found")
        drawn = page.get_by_role("img", name="Slide, in mg/dL")
        until(lambda: pixels_in(drawn, "signal-glucose") > 100)


def test_an_untrusted_forecast_is_shown_as_such(daemon, api, browser):
    doubted = api("patients/ann/forecast") | {"trusted": False}
    with page_in(browser) as page:
        page.route("**/forecast", lambda route: route.fulfill(json=doubted))
        visit(page, daemon, api.token, "patients/ann")
        expect(page.locator(".forecast")).to_contain_text("is untrusted")
