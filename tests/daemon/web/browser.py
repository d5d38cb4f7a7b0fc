"""Debian's Chromium, headless."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

DESK, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}

expect.set_options(timeout=30_000)


@contextmanager
def chromium(executable):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def page_in(browser, **options):
    """A page in its own profile. A script's error, or a breach of its policy, fails the test."""
    faults = []
    with browser.new_context(**{"viewport": DESK, "locale": "en-GB"} | options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield page
    assert not faults


def pixels_in(canvas, colour):
    """How many pixels of a canvas have one of the theme's colours, such as `signal-ecg`."""
    return canvas.evaluate(
        """(canvas, name) => {
            canvas.style.color = `var(--${name})`;
            const wanted = getComputedStyle(canvas).color.match(/\\d+/g);
            const pen = canvas.getContext("2d");
            const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
            let count = 0;
            for (let i = 0; i < data.length; i += 4) {
                count += data[i + 3] > 128 && wanted.every((v, c) => Math.abs(data[i + c] - v) < 8);
            }
            return count;
        }""",
        colour,
    )


def fits_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
