"""Opens a page in the browser, and holds it to what every page promises."""

from contextlib import contextmanager

_BROKEN_PICTURES = "[...document.images].filter(i => i.src && i.complete && !(i.naturalWidth && i.alt)).length"
_BROKEN_LINKS = """[...document.querySelectorAll('.top a, .finding a')].filter(a => a.pathname === location.pathname)
    .map(a => a.hash).filter(hash => !document.querySelector(hash))"""


@contextmanager
def opened(browser, results, name="report.html", width=1366, **options):
    """Fails on a console message, a dialog, a request, a broken picture or link, or a sideways scroll at 390 px."""
    address = (results / name).as_uri()
    faults = []
    with browser.new_context(viewport={"width": width, "height": 768}, offline=True, **options) as context:
        context.on("weberror", lambda error: faults.append(str(error.error)))
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address)
        yield page
        page.set_viewport_size({"width": 390, "height": 844})
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate(_BROKEN_PICTURES) == 0
        assert page.evaluate(_BROKEN_LINKS) == []
        assert page.locator(".plot > svg:not([aria-label])").count() == 0
    assert faults == []
