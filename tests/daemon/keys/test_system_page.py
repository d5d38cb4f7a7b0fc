import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from playwright.sync_api import expect

from tests.daemon.web.browser import chromium, page_in
from vitalward.sensor import Sensor, parse_url
from vitalward.signals.frames import Readings


def test_an_admin_pairs_a_device_from_the_system_page(daemon, program):
    address = parse_url(daemon.device_url("ada"))

    async def wear(code):
        async with Sensor(replace(address, pair=code)) as sensor:
            await sensor.publish(
                Readings("ada", "spo2", np.array([time.time_ns()]), np.full(1, 97.0))
            )

    with chromium(program("chromium")) as browser, page_in(browser) as page:
        page.goto(f"{daemon.url}/#token={daemon.token('root', 'admin')}")
        page.get_by_role("link", name="System").click()
        page.get_by_role("button", name="Pair").click()
        page.get_by_label("Signals").fill("spo2")
        page.get_by_role("button", name="Open a window").click()
        expect(page.locator("dialog > form > svg")).to_be_visible()
        code = page.locator("dialog code").inner_text()
        page.get_by_role("button", name="Done").click()
        expect(page.get_by_text("Waiting for the sensor")).to_be_visible()
        with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop
            pool.submit(asyncio.run, wear(code)).result()
        expect(page.get_by_text("Paired", exact=True)).to_be_visible()
        expect(page.get_by_text("spo2: sealed")).to_be_visible()
