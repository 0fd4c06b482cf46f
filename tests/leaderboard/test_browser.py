"""The site in headless Chromium, served on loopback under a sub-path."""

import csv
import io
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from entrant import Entrant
from PIL import Image
from playwright.sync_api import sync_playwright

from harness import compare
from harness.leaderboard.ranking import row_id
from harness.results.standings import standings
from harness.results.store import open_store, store_for
from support import ROOT, blobs, harness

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
    inside = (site[1], "file:", "data:", "blob:")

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
    assert page.locator("th[aria-sort=ascending]").get_attribute("data-column") == "Clean accuracy"
    page.get_by_role("button", name="Median radius").dblclick()
    assert methods(page)[-1] == "logistic_regression", "a row without a value stays last"


def check(page, group, label):
    page.evaluate("document.querySelector('form details').open = true")
    page.get_by_role("group", name=group).get_by_label(label, exact=True).check()


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path().read_text(encoding="utf-8")


def test_search_and_filters(page, site):
    page.goto((site[0] / "boards/quickstart.html").as_uri())  # from disk
    page.get_by_label("Search").fill("VOTE k=100")
    assert methods(page) == ["knn_vote"] and page.locator(".heading:visible").count() == 0
    page.get_by_label("Search").fill("")
    check(page, "Hide rows with any of", "deterministic")
    left = [row.first.method for row in rows() if "deterministic" not in row.badges]
    assert (
        methods(page) == left
        and page.locator("output").inner_text() == f"{len(left)} of {len(rows())} rows"
    )
    assert page.locator(".overview g[data-row]:visible").count() == len(left)


def test_choosing_a_budget(page, site):
    page.goto(site[1] + "boards/quickstart.html")
    page.get_by_label("Budget").select_option(label="5")
    assert page.locator("th[data-budget]:visible").get_attribute("data-budget") == "5"
    box = page.locator("th[data-budget]:visible").bounding_box()
    assert box["x"] + box["width"] <= 375, "a phone shows it without scrolling"
    box = page.locator(".message p").bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 375
    best = max(rows(), key=lambda row: row.points[1].certified.value or 0)
    cell = page.locator("table.ranking tbody").first.locator("td:visible:has(i)").inner_text()
    assert cell.startswith(str(best.points[1].certified)) and cell.endswith(
        str(best.points[1].attacked)
    )
    page.get_by_label("Budget").select_option(label="all")
    assert page.locator("th[data-budget]:visible").count() == 5
    assert methods(page) == [row.first.method for row in rows()]


def test_every_link_leads_somewhere_and_no_page_scrolls_sideways(page, site):
    """Of the pages in a board's folder, two are laid out."""
    seen, queue, opened = set(), [site[1] + "index.html"], dict[str, int]()
    while queue:
        if (address := queue.pop()) in seen:
            continue
        seen.add(address)
        assert (file := site[0] / address.removeprefix(site[1])).is_file(), address
        if address.endswith(".svg"):
            assert ElementTree.parse(file).getroot().tag.endswith("}svg")
        folder = address.rpartition("/")[0]
        if address.endswith(".html") and (folder.endswith("boards") or opened.get(folder, 0) < 2):
            opened[folder] = opened.get(folder, 0) + 1
            page.goto(address)
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
            queue += [
                re.split("[?#]", link)[0]
                for link in page.evaluate(
                    "[...document.links].filter(a => !a.rel).map(a => a.href)"
                )
            ]
    reached = [a for a in seen if a.endswith(".html") and "/boards/" in a]
    assert len(reached) == len(list(site[0].glob("boards/**/*.html")))


def test_a_board_reads_without_scripts(browser, site):
    page = browser.new_page(java_script_enabled=False)
    page.goto(site[1] + "boards/quickstart.html")
    assert methods(page) == [row.first.method for row in rows()]
    assert page.locator("form:visible").count() == 0 and page.locator("svg:visible").count() > 3


def test_badges_combine_as_their_labels_say(page, site):
    page.goto(site[1] + "boards/quickstart.html")
    check(page, "Only rows with all of", "deterministic")
    assert methods(page) == [row.first.method for row in rows() if "deterministic" in row.badges]
    check(page, "Only rows with all of", "undefended")
    assert methods(page) == []
    page.get_by_role("button", name="Show everything").click()
    for badge in ("deterministic", "undefended"):
        check(page, "Hide rows with any of", badge)
    assert methods(page) == ["sampled_label_smoothing"]


@pytest.mark.parametrize("width", [375, 1280])
def test_a_link_opens_the_same_view_and_back_keeps_it(page, site, width):
    def view():
        headers = page.locator("tr.columns th:visible").all_inner_texts()
        return methods(page), headers, page.get_by_label("Search").input_value()

    page.set_viewport_size({"width": width, "height": 700})
    page.goto((site[0] / "boards/quickstart.html").as_uri())
    first = view()
    page.get_by_label("Search").press_sequentially("ridge")
    page.get_by_label("Budget").select_option(label="20")
    check(page, "Hide columns", "Tightness")
    before = view()
    page.get_by_role("button", name="Method").click()
    page.get_by_role("button", name="Method").click()
    chosen, link = view(), page.url
    assert first != before != chosen
    page.locator("table.ranking a.method:visible").first.click()
    page.go_back()
    assert view() == chosen
    page.go_back(), page.go_back()
    assert view() == before
    page.goto("about:blank"), page.goto(link)
    assert view() == chosen


def test_downloads_follow_the_view_from_disk(page, site):
    page.goto((site[0] / "boards/quickstart.html").as_uri())
    for form, suffix in (("CSV", "csv"), ("LaTeX", "tex")):
        whole = (site[0] / f"boards/quickstart/ranking-1.{suffix}").read_text(encoding="utf-8")
        assert downloaded(page, page.get_by_role("link", name=form)) == whole
    page.get_by_label("Search").fill("ridge(l2")
    page.get_by_label("Budget").select_option(label="10")
    check(page, "Hide columns", "Tightness")
    page.get_by_role("button", name="Method").click()
    text = downloaded(page, page.get_by_role("link", name="CSV"))
    table = list(csv.DictReader(io.StringIO(text)))
    assert [row["method"] for row in table] == methods(page) and len(table) == 2
    assert "at 10 (%): low" in text and "at 5" not in text and "Tightness" not in text
    latex = downloaded(page, page.get_by_role("link", name="LaTeX"))
    assert "knn" not in latex and "Tightness" not in latex and r"partition\_vote" in latex
    chart = ElementTree.fromstring(downloaded(page, page.get_by_role("link", name="SVG").first))
    words = " ".join(chart.itertext())
    assert "partition_vote" in words and "knn_vote" not in words
    assert all(label in words for label in ("on Digits", "certified accuracy", "flipped labels"))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext on PATH")
def test_a_chart_is_saved_as_one_page_of_pdf(page, site, tmp_path):
    page.goto(site[1] + "boards/quickstart.html")
    page.evaluate("window.print = () => {}")  # in place of its dialogue
    page.get_by_role("button", name="PDF").first.click()
    page.pdf(path=tmp_path / "chart.pdf", prefer_css_page_size=True)
    text = subprocess.check_output(["pdftotext", tmp_path / "chart.pdf", "-"], text=True)
    assert text.count("\f") == 1 and "no certificate, under attack" in text
    assert "Label flips on Digits" in text and "Ranking" not in text


@pytest.mark.parametrize(
    ("threat", "methods"),
    [
        (
            "{kind: label_flips, budgets: [0, 2, 5]}",
            "{kind: partition_vote, grid: {parts: [5, 11]}}",
        ),
        (
            "{kind: l2_ball, budgets: [0.5, 1], range: null}",
            "{kind: lipschitz_margin, grid: {network: [{kind: mlp, train: {kind: standard, "
            "epochs: 20}}, {kind: mlp, train: {kind: standard, epochs: 60}}]}}",
        ),
    ],
)
def test_the_page_compares_two_rows_as_python_does(page, project, threat, methods):
    x, y = blobs(200, seed=2)
    project.save(x_test=x.numpy(), y_test=y.numpy())
    project.run(methods, threat_model=threat, seeds=[0, 1, 2], audit="{examples: 2, queries: 0}")
    page.goto((project.out / "site/boards/demo.html").as_uri())
    page.get_by_role("link", name="Compare two rows").click()
    page.locator(".differences td").first.wait_for()
    expected = compare("1", "2", project.out)
    lines = page.locator(".differences tbody tr").all()
    for line, row in zip(lines, expected.itertuples(), strict=True):
        cells = line.locator("td").all_inner_texts()
        shown = [float(number) for number in re.findall(r"-?[\d.]+", cells[1])]
        wanted = [100 * value for value in (row.difference, row.low, row.high)]
        assert shown == pytest.approx(wanted, abs=0.006)
        assert ("better" in cells[2]) == row.significant
        if row.p_value > 0.001:
            assert float(cells[5]) == pytest.approx(row.p_value, abs=0.001)
    differing = compare("1", "2", project.out, examples=True).query("measure == 'accuracy'")
    listed = " ".join(page.locator(".indices").all_inner_texts()).replace("None.", "")
    assert sorted(map(int, listed.split())) == differing["index"].tolist() != []


def test_an_outside_plugin_goes_from_submit_to_the_site(page, project, monkeypatch):
    def shown():
        assert harness("site", project.out, entrant.folder).exit_code == 0
        page.goto((project.folder / "site/boards/demo.html").as_uri())
        row = page.locator("tbody[data-row]", has_text="mine")
        assert row.locator(".rank b").inner_text().isdigit()
        return row.locator(".badge:visible").all_inner_texts()[-1]

    monkeypatch.chdir(project.folder)
    entrant = Entrant(project).submit()
    project.rerun()
    assert shown() == "self-reported"
    assert entrant.verify().exit_code == 0 and shown() == "verified"
    assert entrant.recompute().exit_code == 0 and shown() == "recomputed"
    page.get_by_text("What the columns and badges mean").click()
    assert page.get_by_text("run and attacked again").is_visible()
    page.get_by_role("link", name="Compare two rows").click()
    page.locator(".differences td").first.wait_for()
    assert "from entry" in page.locator("select[name=a]").inner_text()


def test_the_manual_is_searched_from_disk_and_every_anchor_is_there(page, site):
    page.goto((site[0] / "index.html").as_uri())
    page.get_by_role("link", name="Tightness").click()
    assert page.locator("tr:target").inner_text().startswith("tightness")
    page.get_by_label("Search the manual").fill("onnx FILES")
    page.locator(".found a").first.click()
    page.wait_for_url("**/networks.html#onnx-files")
    sources = [
        *site[0].glob("manual/*.html"),
        *site[0].glob("*.html"),
        site[0] / "boards/quickstart.html",
    ]
    texts = {file: file.read_text("utf-8") for file in sources}
    for file, text in texts.items():
        for name, anchor in re.findall(r'href="([\w./]*)#([^"]+)"', text):
            other = (file.parent / name).resolve() if name else file
            assert f'id="{anchor}"' in texts[other], (file.name, name, anchor)


def test_a_search_reads_names_and_quoted_rows_and_no_badge(page, site):
    page.goto(site[1] + "boards/quickstart.html?search=erm")
    assert methods(page) == []
    page.goto(site[1] + "boards/imdb-label-flips.html?search=knn")
    assert page.locator("tfoot:visible, .overview .published:visible").count() == 0
    page.get_by_label("Search").fill(page.locator("tr[data-quoted] small").first.text_content())
    assert methods(page) == [] and page.locator("tr[data-quoted]:visible").count() > 0


def test_a_board_with_many_data_sets(page, site):
    page.goto(site[1] + "boards/error-bounds.html")
    assert (
        page.locator(".by-data tbody tr").count() == page.locator("details[data-fold]").count() > 20
    )
    page.locator(".by-data a").nth(19).click()
    page.locator("#data-20 a.method").first.click()
    page.get_by_role("link", name="error-bounds").click()
    page.wait_for_url("**open=20")
    assert 0 <= page.locator("#data-20[open]").bounding_box()["y"] < 700
    page.get_by_label("Search").fill("usps")
    assert page.locator("details[data-fold]:visible").count() == 2


def test_long_settings_leave_room_for_the_overall_figure_on_a_phone(page, site):
    page.goto(site[1] + "boards/adaptation.html")
    box = page.get_by_role("region", name="Overall ranking").locator("td").nth(2).bounding_box()
    assert box["x"] + box["width"] <= 375


@pytest.mark.parametrize(
    ("address", "region", "name"),
    [
        ("boards/error-bounds.html", "Accuracy by held-out domain", "exact_ridge l2=100"),
        ("boards/pacs-finetuned.html", "Overall ranking", "erm l2=0.01"),
        ("index.html", "Methods by threat model", "knn_vote"),
    ],
)
def test_a_wide_table_shows_that_it_goes_on_and_keeps_its_names(page, site, address, region, name):
    def right_edge():
        picture = Image.open(io.BytesIO(table.screenshot())).convert("L")
        return picture.getpixel((picture.width - 3, 12))

    page.goto(site[1] + address)
    table = page.get_by_role("region", name=region)
    shaded = right_edge()
    table.evaluate("table => table.scrollLeft = table.scrollWidth")
    assert shaded < 230 and right_edge() > 250
    assert 0 < table.get_by_text(name, exact=True).bounding_box()["x"] < 100


def test_a_link_on_a_phone(page, site):
    page.goto(site[1] + "boards/adult-hull.html?budget=1.00&sort=time&order=descending")
    assert float(page.get_by_label("Budget").input_value()) == 1
    assert float(page.locator("th[aria-sort]:visible").get_attribute("data-budget")) == 1
    page.get_by_label("Budget").select_option(label="all")
    page.evaluate("document.querySelector('.ranking').parentElement.scrollLeft = 500")
    assert page.locator("table.ranking a.method").first.bounding_box()["x"] > 0


def test_bounds_are_compared_by_the_figure_that_ranks_them(page, site):
    ranked = [
        r for r in standings(open_store(store_for(ROOT / "published", "adult-hull"))) if r.rank
    ]
    page.goto(f"{site[1]}boards/adult-hull/compare-1.html?a={row_id(ranked[-1])}&b=gone")
    assert "gone" in page.locator("#unknown").inner_text()
    cells = page.locator(".differences tbody tr").first.locator("td").all_inner_texts()
    assert cells[0].startswith("Certified worst case") and cells[2] == "B is better"
    assert float(cells[4]) == pytest.approx(100 * ranked[0].ranking_figure.value, abs=0.006)
