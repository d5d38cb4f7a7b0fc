"""The dashboard names a reconstruction wherever it draws one."""

from tests.daemon.running import until
from tests.daemon.test_packed import Device, heart, packed, pieces
from tests.daemon.web.browser import chromium, page_in
from tests.daemon.web.test_dashboard import visit

# Notes which kind of canvas each text is written on.
READ = """{
    window.written = new Set();
    const write = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        for (const kind of this.canvas.classList) written.add(`${kind}: ${text}`);
        write.call(this, text, ...rest);
    };
}"""


def test_the_sweep_and_the_chart_are_labelled(daemon, program):
    device = Device(daemon, "ada", "wavelet")
    with chromium(program("chromium")) as browser, page_in(browser) as page:
        page.add_init_script(READ)
        device.send(*(packed(part, "wavelet") for part in pieces(heart("ada", 20), 4)))
        visit(page, daemon, daemon.token(), "patients/ada")
        wanted = {f"{kind}: Reconstructed (wavelet)" for kind in ("sweep", "detail")}
        until(lambda: wanted <= set(page.evaluate("[...written]")), 30)
