"""The site in headless Chromium, served on loopback under a sub-path."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urldefrag
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from harness.leaderboard.standings import standings
from harness.results.store import open_store, store_for
from support import ROOT, harness

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
    pytest.mark.xdist_group("browser"),
]


class Silent(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The published boards' folder, and its address."""
    root = tmp_path_factory.mktemp("host")
    assert harness("site", ROOT / "published", "--out", root / "sub/path").exit_code == 0
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Silent, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield root / "sub/path", f"http://127.0.0.1:{server.server_port}/sub/path/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser, site):
    """It fails the test on any console error, failed request or request outside the site."""
    page, faults = browser.new_page(viewport={"width": 375, "height": 700}), []
    inside = (site[1], site[0].as_uri(), "data:")

    def route(request):
        if request.request.url.startswith(inside):
            return request.continue_()
        faults.append(request.request.url)
        return request.abort()

    page.route("**/*", route)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("response", lambda response: response.ok or faults.append(response.url))
    yield page
    page.close()
    assert not faults


def methods(page):
    return page.locator("table.ranking tbody:visible a.method").all_text_contents()


def rows():
    return standings(open_store(store_for(ROOT / "published", "quickstart")))


def test_sorting(page, site):
    page.goto(site[1] + "boards/quickstart.html")
    assert methods(page) == [row.first.method for row in rows()]
    button = page.get_by_role("button", name="Clean accuracy")
    # The most accurate row has no certificate, and stays below the ranking.
    by_accuracy = sorted(
        rows(), key=lambda row: (not row.rank, -float(str(row.figures["Clean accuracy"])))
    )
    button.click()
    assert (
        methods(page)
        == [row.first.method for row in by_accuracy]
        != [r.first.method for r in rows()]
    )
    page.keyboard.press("Enter")  # the button has the focus
    assert methods(page)[-2] == by_accuracy[0].first.method
    assert page.locator("table.ranking tbody").nth(-2).text_content().strip() == "Not ranked"
    assert page.locator("th[aria-sort=ascending]").inner_text().startswith("Clean")
    page.get_by_role("button", name="Median radius").dblclick()
    assert methods(page)[-1] == "logistic_regression", "a row without a value stays last"


def test_search_and_filters(page, site):
    page.goto((site[0] / "boards/quickstart.html").as_uri())  # from disk
    page.get_by_label("Search").fill("VOTE k=100")
    assert methods(page) == ["knn_vote"] and page.locator(".heading:visible").count() == 0
    page.get_by_label("Search").fill("")
    page.get_by_label("deterministic").uncheck()
    left = [row.first.method for row in rows() if "deterministic" not in row.badges]
    assert (
        methods(page) == left
        and page.locator("output").inner_text() == f"{len(left)} of {len(rows())} rows"
    )
    assert page.locator(".overview g[data-row]:visible").count() == len(left)


def test_choosing_a_budget(page, site):
    page.goto(site[1] + "boards/quickstart.html")
    page.get_by_label("Budget").select_option(label="5")
    assert page.locator("th[data-budget]:visible").all_inner_texts() == ["5"]
    best = max(rows(), key=lambda row: row.points[1].certified.value or 0)
    cell = page.locator("table.ranking tbody").first.locator("td:visible:has(i)").inner_text()
    assert cell.startswith(str(best.points[1].certified)) and cell.endswith(
        str(best.points[1].attacked)
    )
    page.get_by_label("Budget").select_option(label="all")
    assert page.locator("th[data-budget]:visible").count() == 5
    assert methods(page) == [row.first.method for row in rows()]


def test_every_link_leads_somewhere_and_no_page_scrolls_sideways(page, site):
    """Every link is fetched. Of the pages in a board's folder, three are also laid out."""
    seen, queue, opened = set(), [site[1] + "index.html"], dict[str, int]()
    while queue:
        if (address := queue.pop()) in seen:
            continue
        seen.add(address)
        assert address.startswith(site[1]) and (response := page.request.get(address)).ok, address
        if address.endswith(".svg"):
            assert ElementTree.fromstring(response.text()).tag.endswith("}svg")
        folder = address.rpartition("/")[0]
        if address.endswith(".html") and (folder.endswith("boards") or opened.get(folder, 0) < 3):
            opened[folder] = opened.get(folder, 0) + 1
            page.goto(address)
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
            queue += [
                urldefrag(link).url
                for link in page.evaluate("[...document.links].map(a => a.href)")
            ]
    assert len([a for a in seen if a.endswith(".html")]) == len(list(site[0].rglob("*.html")))


def test_a_board_reads_without_scripts(browser, site):
    page = browser.new_page(java_script_enabled=False)
    page.goto(site[1] + "boards/quickstart.html")
    assert methods(page) == [row.first.method for row in rows()]
    assert page.locator("form:visible").count() == 0 and page.locator("svg:visible").count() > 3
