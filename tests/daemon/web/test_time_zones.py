from playwright.sync_api import expect

from tests.daemon.running import until
from tests.daemon.web.browser import chromium, page_in

RECORD_LABELS = """
    window.labels = [];
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        labels.push(text);
        fillText.call(this, text, ...rest);
    };
"""


def test_a_recordings_page_keeps_its_own_time_zone_in_any_browser(vitalward, program, tmp_path):
    night, out = tmp_path / "night.csv", tmp_path / "out.html"
    rows = (f"2025-01-02 0{hour}:10,{50 if hour == 3 else 100}\n" for hour in range(1, 10))
    night.write_text("time,glucose_mg_dl\n" + "".join(rows))
    vitalward("replay", night, "--timezone", "Asia/Kathmandu", "--html", out)
    with (
        chromium(program("chromium")) as browser,
        page_in(browser, timezone_id="America/New_York") as page,
    ):
        page.add_init_script(RECORD_LABELS)
        page.goto(out.as_uri())
        expect(page.locator(".heading")).to_contain_text("09:10:00, in Asia/Kathmandu")
        expect(page.get_by_role("button", name="urgent low")).to_contain_text("03:10:00")
        until(lambda: "04:00" in page.evaluate("labels"))
