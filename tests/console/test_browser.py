"""A walk through the console in Chromium, on one live demo."""

import re

import pytest
from playwright.sync_api import expect

from emberlog import Console, LocalStack
from tests.support.browser import Visit, follow
from tests.support.confluent import create_topic, produce
from tests.support.processes import EMBERLOG, Family
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

MARKUP = '<img src="x" onerror="document.title = 1"><script>document.title = 2</script>'
EMPTY_PAGES = {
    "Applications": "No application has run yet",
    "Record journey": "No application has run yet",
    "Review queue": "No application has run yet",
    "Dead letters": "No dead-letter topics",
    "Quality": "No results yet",
    "Topics": "No topics yet",
    "Consumer groups": "No consumer groups",
    "Schemas": "No schemas yet",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The addresses that it prints. Ctrl-C must end it cleanly, and leave nothing behind."""
    folder = tmp_path_factory.mktemp("demo")
    with Family([*EMBERLOG, "demo", "--serve", "--port", 0], folder, TMPDIR=str(folder)) as family:
        wait_for(lambda: "Ctrl-C" in family.output or family.process.poll() is not None)
        yield dict(re.findall(r"^(Console|Broker) +(\S+)", family.output, re.MULTILINE))
        family.press_ctrl_c()
        assert "Traceback" not in family.finish()
        wait_for(lambda: not family.members())
        assert not list(folder.glob("emberlog-*/orders-*"))


@pytest.fixture
def page(browser, demo):
    visit = Visit(browser, base_url=demo["Console"])
    yield visit.page
    visit.page.close()
    assert visit.errors == []
    assert {url.split("/")[2] for url in visit.requests} == {demo["Console"].split("/")[2]}


def test_empty_pages_and_lost_servers_explain_themselves(browser):
    visit = Visit(browser)
    page = visit.page
    with LocalStack() as stack, Console(stack.bootstrap_servers, stack.registry_url) as console:
        page.goto(console.url)
        for name, words in EMPTY_PAGES.items():
            follow(page, name)
            expect(page.locator(".empty h2")).to_have_text(words)
        assert visit.errors == []
        page.goto(f"{console.url}/#/topics/nowhere")
        expect(page.get_by_role("alert")).to_contain_text("There is no topic 'nowhere'")
        page.goto(f"{console.url}/#/constructor")
        expect(page.locator(".empty h2")).to_have_text("There is no such page")
        follow(page, "Applications")
        expect(page.locator(".empty h2")).to_have_text(EMPTY_PAGES["Applications"])
    expect(page.locator(".notice")).to_contain_text("Not up to date")
    follow(page, "Brokers")
    expect(page.get_by_role("alert")).to_contain_text("server does not answer")
    page.close()


def test_a_record_that_holds_html_shows_as_text(page, demo):
    create_topic(demo["Broker"], "notes")
    odd = [(None, '{"n": 12345678901234567890.10}'), (b"\xff\xfe", None), (MARKUP, MARKUP)]
    produce(demo["Broker"], "notes", [*((None, f"n{n}") for n in range(30)), *odd], headers=[(MARKUP, MARKUP)])
    page.goto("/#/topics/notes")
    rows = page.locator("tr.opens")
    expect(rows.nth(1)).to_contain_text("binary ff fetombstone")
    expect(rows.nth(2)).to_contain_text("12345678901234567890.10")
    rows.first.get_by_label("Details").press("Enter")
    expect(page.locator(".details pre")).to_have_text([MARKUP, MARKUP, f"{MARKUP}: {MARKUP}"])
    assert (page.locator("main img, main script").count(), page.title()) == (0, "notes · Topics · Emberlog")

    follow(page, "Older")
    expect(rows.locator("td:last-child")).to_have_text([f"n{n}" for n in range(7, -1, -1)])
    follow(page, "Newer")
    expect(rows.first).to_contain_text(MARKUP)
    page.get_by_label("Start from").select_option("offset")
    page.get_by_role("spinbutton").fill("29")
    page.get_by_role("button", name="Show").click()
    expect(rows).to_have_count(4)
    page.reload()
    expect(rows.first).to_contain_text("n29")


def test_a_long_name_leaves_the_other_columns_in_sight(page, demo):
    create_topic(demo["Broker"], "w" * 249)
    for address in ("topics?filter=www", "brokers?filter=www"):
        page.goto(f"/#/{address}")
        expect(page.locator("h1")).to_have_text(address.split("?")[0].title())
        expect(page.locator("tr", has_text="w" * 249)).to_be_visible()
        assert page.evaluate(
            "() => [...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)"
        )


def test_the_graph_is_live(page):
    page.goto("/")
    expect(page.locator("h1")).to_have_text("order-validation")
    expect(page.locator("header .badge")).to_have_text("Running")
    expect(page.locator(".node.check .name")).to_have_text(["details", "fraud", "inventory", "order_quality"])
    expect(page.locator(".node.stage")).to_contain_text("% valid")
    expect(page.locator(".split table")).to_contain_text("unknown_sku")
    decided = page.locator(".stats > div", has_text="Decided").locator("dd").first
    expect(decided).not_to_have_text(decided.inner_text())
    page.locator(".plot").first.focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".tip").first).to_be_visible()
    page.locator("a.node", has_text="Source").click()
    expect(page.locator("tr.opens").first).to_contain_text('"order_id": "order-')


def test_a_journey_shows_each_verdict(page):
    page.goto("/#/journey")
    page.locator("tbody a").first.click()
    expect(page.locator(".timeline .badge")).to_have_count(5)
    page.keyboard.press("/")
    page.keyboard.press("Control+a")
    page.keyboard.type("order-0000000\n")
    expect(page.locator("pre")).to_contain_text('"order_id": "order-0000000"')
    expect(page.locator(".timeline h3")).to_contain_text(["Received", "details", "fraud", "inventory", "Decided"])
    page.get_by_role("button", name="Show state").first.click()
    expect(page.locator(".payload", has_text="fraud").locator("pre, .notice.bad")).to_contain_text("{")
    page.get_by_label("Record id").fill(MARKUP)
    page.get_by_role("button", name="Trace").click()
    expect(page.locator(".empty")).to_contain_text(MARKUP)


def test_a_dead_letter_is_redriven(page):
    page.goto("/#/dead-letters")
    follow(page, "order-dead-letters")
    letter = page.locator("tr.opens", has_text="not_applied").last
    letter.get_by_label("Details").click()
    expect(page.locator(".details pre").first).to_contain_text('"event_id": "no-sku-0"')
    letter.get_by_role("button", name="Redrive").click()
    page.get_by_role("dialog").get_by_role("button", name="Redrive").click()
    expect(page.locator(".notice.good")).to_have_text("Sent 1 letter back.")
    expect(letter).to_contain_text("Redriven")


def test_quality_schemas_groups_and_brokers(page, demo):
    page.goto("/#/quality")
    expect(page.locator("tr.opens", has_text="values to be unique")).to_contain_text("100%")
    follow(page, "Schemas", "orders-value")
    page.get_by_label("Compare with").select_option("1")
    expect(page.locator(".added", has_text='"name": "country"')).to_be_visible()
    follow(page, "Consumer groups", "order-validation")
    expect(page.locator("tbody")).to_contain_text("warehouse-inventory")
    follow(page, "Brokers")
    expect(page.locator("tbody").first).to_contain_text(demo["Broker"])
    page.get_by_label("Filter by topic").fill("order-status")
    expect(page.locator("tbody").last.locator("tr").first).to_contain_text(re.compile("order-status.*Healthy.*1 of 1"))


def test_no_page_overflows_a_narrow_window_and_the_theme_is_kept(page):
    page.set_viewport_size({"width": 380, "height": 700})
    for address in ("applications/order-validation", "topics/orders", "quality", "dead-letters", "brokers"):
        page.goto(f"/#/{address}")
        expect(page.locator("tbody").first).to_be_visible()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 380, address
    page.get_by_role("button", name="Dark theme").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
