"""Headless Chromium, from the PATH."""

import shutil
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count

from playwright.sync_api import expect, sync_playwright

from tests.support import require

# On a loaded machine the default of five seconds can pass before a page is drawn.
expect.set_options(timeout=60_000)

_FLAGS = [
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    # The address bar's pop-ups are pages too, and cost CPU at every visit. This list replaces Playwright's,
    # so it repeats the features that call home or hold back a paint.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,AimEnabled,LensOverlay,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch,HttpsUpgrades,PaintHolding",
]
_VISITS = count()


@contextmanager
def chromium():
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


@cache
def _tab(browser, bypass_csp):
    """Opening a tab takes far longer than loading a page, so the tests share one."""
    return browser.new_page(bypass_csp=bypass_csp)


@contextmanager
def opened(browser, path, address="", *, viewport=None, color_scheme="light", bypass_csp=False):
    """The page must log nothing and fetch nothing."""
    page, complaints, requests = _tab(browser, bypass_csp), [], set()
    # An address that differed from the last only after "#" would not load the page.
    url = f"{path.as_uri()}?visit={next(_VISITS)}"
    page.set_viewport_size(viewport or {"width": 1280, "height": 720})
    page.emulate_media(color_scheme=color_scheme)
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
        "request": lambda request: requests.add(request.url.partition("#")[0]),
    }
    with ExitStack() as stack:
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        page.goto(url + address)
        yield page
    assert (complaints, requests) == ([], {url})
