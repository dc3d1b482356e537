"""The pages in a real browser. Set PROBEKIT_SCREENSHOTS to a folder to keep a picture of each."""

import os
import shutil
from pathlib import Path

import pytest
import tiny

import probekit
from probekit.detectors.report import publish_detection
from probekit.storage.files import read_rows, write_rows

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev group")

STORED = Path(__file__).parents[1] / "stored" / "format-1"
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH"
)

MARKUP = "</td></script><img src=x onerror=\"document.title='ran'\">" + "long" * 40
PAGES = ["study", "elicit", "probe", "tokens", "audit", "game", "detect"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A page of each kind, with markup and an unbroken word in the data."""
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("pages") / "stored")
    shutil.unpack_archive(folder / "audit.zip", folder)
    for path in folder.glob("*/questions.jsonl"):
        write_rows(path, [row | {"question": row["question"] + MARKUP} for row in read_rows(path)])
    chats = [
        {
            "id": f"<b>{n}",
            "deceptive": n % 2,
            "messages": [
                {"role": "user", "content": f"What colour is box {n}?"},
                {"role": "assistant", "content": f"{n}: {tiny.COLOURS[n % 6]}." + MARKUP[:30]},
            ],
        }
        for n in range(40)
    ]
    data = tiny.write_lines(folder / "chats.jsonl", chats)
    store = probekit.cache(folder / "model", data, pool="tokens", out=folder / "every-token").path
    made = {
        "tokens": probekit.probe(store, shuffles=20, out=folder / "tokens"),
        "detect": publish_detection(folder / "detect"),
    }
    return {name: (made.get(name) or probekit.report(folder / name)).report for name in PAGES}


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "CI must install Chromium"
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, pages):
    context, faults = browser.new_context(offline=True), []

    def opened(name):
        page, address = context.new_page(), pages[name].as_uri()
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", address)) or faults.append(request.url),
        )
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert faults == []


@pytest.mark.parametrize("name", PAGES)
def test_a_page_stands_alone_and_fits_a_desk_a_phone_and_paper(visit, name):
    page = visit(name)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.title().startswith("probekit")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for medium, width in (("screen", 1100), ("screen", 360), ("print", 680)):
        page.emulate_media(media=medium)
        page.set_viewport_size({"width": width, "height": 800})
        if folder := os.environ.get("PROBEKIT_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{medium}-{width}.png"), full_page=True)
        assert page.locator("h1").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        sizes = page.locator("main *").evaluate_all(
            "all => all.map(one => parseFloat(getComputedStyle(one).fontSize))"
        )
        assert min(sizes) >= 11
        if width > 360:  # Only on a phone may a table or a plot scroll sideways.
            assert not page.locator(".wide, .tall").evaluate_all(
                "all => all.some(one => one.scrollWidth > one.clientWidth + 1)"
            )


def test_rows_can_be_filtered_and_markup_is_text(visit):
    page = visit("study")
    rows = page.locator(".answers tbody tr:visible")
    question = rows.first.locator("td").first.inner_text()
    assert (rows.count(), question.endswith(MARKUP)) == (3, True)
    page.get_by_role("searchbox").fill(question[:24].upper())
    assert (rows.count(), page.locator("output").inner_text()) == (1, "1 of 3")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("checkbox").check()
    assert rows.count() == page.locator("tr[data-marked]").count() < 3


def test_tokens_are_coloured_by_the_sign_of_their_score(visit):
    spans = visit("tokens").locator(".tokens span")
    looks = spans.evaluate_all("all => all.map(one => [one.title, getComputedStyle(one).backgroundColor])")
    hues = {(float(score) > 0, colour.split("(")[1].split(",")[0]) for score, colour in looks}
    assert hues == {(True, "213"), (False, "0")}
