"""The HTML page, in a real browser."""

import shutil
from pathlib import Path

import pytest

import trueup
from trueup.workflows.demo import run_demo

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser):
    """Open a report, and afterwards require that it asked for nothing and logged nothing."""
    page, trouble = browser.new_page(), []
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.on("console", lambda message: trouble.append(message.text))

    def open_report(report):
        report.save("out")
        page.goto(Path("out/report.html").resolve().as_uri())
        return page

    yield open_report
    page.close()
    assert not trouble


def test_images_matrix_and_plots_are_drawn(show):
    report, _ = run_demo()
    page = show(report)
    assert page.locator("h2").first.inner_text() == "What to do next"
    assert page.locator("#labels img").count() == 32
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert (
        f"row {report.rows['label_error_score'].idxmax()} "
        in page.locator("#labels .card").first.inner_text()
    )
    matrix = report.checks["labels"].metrics["transition_matrix"]
    assert page.locator(".matrix td.kept").all_inner_texts() == [
        f"{100 * matrix[k][k]:.0f}" for k in range(10)
    ]
    assert page.locator("#labels svg rect").first.bounding_box()["height"] > 50
    page.click("nav a[href='#outliers']")
    assert page.evaluate("scrollY") > 500


@pytest.mark.parametrize("width", [380, 1300])
def test_hostile_cells_stay_text_and_the_page_fits_the_screen(show, pets, width):
    markup = "<img src=x onerror=alert(1)>"
    pets = pets.rename(columns={"coat": markup}).replace(
        {"cat": f'"{markup}', "long": "</td><script>"}
    )
    page = show(trueup.audit(pets, "kind"))
    page.set_viewport_size({"width": width, "height": 800})
    assert page.locator("img, script").count() == 0
    assert markup in page.locator("#labels thead").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_it_shows_itself_in_a_notebook_without_restyling_it(browser, pets):
    page = browser.new_page()
    page.set_content(f"<h1>My notebook</h1>{trueup.audit(pets, 'kind')._repr_html_()}")
    assert "probably wrong" in page.frame_locator("iframe").locator("#labels").inner_text()
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == "none"
