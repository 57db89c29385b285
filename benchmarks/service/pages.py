"""How long the dashboard's pages take in a real Chromium."""

import shutil
from collections.abc import Iterator, Sequence
from statistics import median

from playwright.sync_api import Page, sync_playwright

_LATER_VISITS = 3
_LOADED = "() => performance.getEntriesByType('navigation')[0].loadEventStart"
_DRAWN = """() => {
  const inSight = (chart) => chart.getBoundingClientRect().top < innerHeight;
  const charts = [...document.querySelectorAll(".chart, .canvas")].filter(inSight);
  const isDone = !document.querySelector("[data-fetch][aria-busy]") && charts.every((c) => c.querySelector("svg"));
  return isDone && performance.now();
}"""


def page_times(url: str, paths: Sequence[str]) -> Iterator[tuple[str, float, float, float, float]]:
    """In ms, until it has loaded and until the charts in sight are drawn: at first, and as a median afterwards."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise SystemExit("Chromium is not on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(base_url=url, viewport={"width": 1400, "height": 1000})
        for path in paths:
            first = _visit(page, path)
            loaded, drawn = zip(*(_visit(page, path) for _ in range(_LATER_VISITS)), strict=True)
            yield path, *first, median(loaded), median(drawn)


def _visit(page: Page, path: str) -> tuple[float, float]:
    if not (response := page.goto(path)) or not response.ok:
        raise SystemExit(f"{path} does not load")
    while not (drawn := page.evaluate(_DRAWN)):  # the pages' policy forbids `wait_for_function`
        page.wait_for_timeout(20)
    return page.evaluate(_LOADED), drawn
