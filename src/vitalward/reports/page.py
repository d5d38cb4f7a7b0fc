"""One HTML file that holds its scripts, styles and data, and can load nothing else.

A page is an ES module in `shared/`. It gets its data with `await embedded(i)` from `embedded.js`.
"""

import base64
import gzip
import hashlib
import html
import json
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

SHARED = Path(__file__).parent / "shared"

_STYLES = "theme.css", "parts.css", "charts.css"
_IMPORT = re.compile(r'from "\./([\w-]+\.js)"')


def embed(data: object) -> str:
    """JSON values, compressed and in base64, so that no text in them can become markup."""
    return _base64(gzip.compress(msgspec.json.encode(data), 6, mtime=0))


def page(title: str, module: str, embedded: Iterable[str]) -> str:
    """The page that `module` draws. Each of `embedded` comes from `embed`."""
    urls = _module_urls(module)
    import_map = json.dumps({"imports": urls})
    scripts = (
        f'<script type="importmap">{import_map}</script>\n'
        f'<script type="module" src="{urls[module]}"></script>\n'
    )
    blocks = "".join(f'<script type="application/gzip">{block}</script>\n' for block in embedded)
    body = f"<noscript>This page needs JavaScript to draw its charts.</noscript>\n{blocks}"
    return document(
        title, body, _shared_style(), f"script-src data: {_hash(import_map)}; ", scripts
    )


def static_page(title: str, body: str, more_style: str) -> str:
    """A page in the same styles that runs no script. `body` is markup, with its text escaped."""
    return document(title, body, _shared_style() + more_style)


def content_policy(style: str, allowed: str = "") -> str:
    return f"default-src 'none'; {allowed}style-src {_hash(style)}"


def document(title: str, body: str, style: str, allowed: str = "", scripts: str = "") -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{content_policy(style, allowed)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)}</title>
<style>{style}</style>
{scripts}<body>
{body}</body>
</html>
"""


def _shared_style() -> str:
    return "".join((SHARED / name).read_text("utf-8") for name in _STYLES)


def _module_urls(entry: str) -> dict[str, str]:
    """A data URL has no folder, so modules import each other by the names in an import map."""
    urls, wanted = {}, {entry}
    while wanted:
        name = min(wanted)
        source = (SHARED / name).read_text("utf-8")
        bare = _IMPORT.sub(r'from "\1"', source)
        urls[name] = f"data:text/javascript;base64,{_base64(bare.encode())}"
        wanted = wanted.union(_IMPORT.findall(source)) - urls.keys()
    return urls


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _hash(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"
