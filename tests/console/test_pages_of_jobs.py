"""In Chromium, the pages about an application agree with what its stages wrote."""

import re
from datetime import timedelta
from unittest.mock import Mock

import pytest
from great_expectations import expectations as gxe
from playwright.sync_api import expect

from emberlog import PASS, Console, EmberlogError, ExpectationValidator, Serving, Validator, fail
from tests.support.browser import Visit, follow
from tests.support.commands import Commands
from tests.support.payments import Positive, TwiceAtMost, payment
from tests.support.screening import Large, having

pytestmark = pytest.mark.slow


class Fragile(Validator):
    is_mended = False

    def check(self, payment):
        assert payment.shop != 13 or self.is_mended, "shop 13 is unknown"
        return PASS


class Cap(Validator):
    severity = "shadow"

    def check(self, payment):
        return fail("over") if abs(payment.amount) > 2 else PASS


def figure(page, label):
    return page.locator(".stats > div", has=page.get_by_text(label, exact=True)).locator("dd").first


def step(page, title):
    return page.locator(".timeline li", has=page.locator("h3", has_text=title))


def confirm(page, action):
    page.get_by_role("dialog").get_by_role("button", name=action).click()


def test_a_journey_shows_the_judged_record_and_what_became_of_its_copies(page, local_job):
    job = local_job(Positive()).pay(payment("r2", 12)).pay(payment("r2", 500), payment("r2", 12))
    page.goto(f"/#/journey/{job.name}")
    page.get_by_label("Record id").fill(" r2\u00a0")
    page.keyboard.press("Enter")
    expect(page.locator("pre")).to_contain_text('"amount": 12')
    expect(page.locator(".card-head")).to_have_text("r2Validated")
    expect(step(page, "Rejected")).to_contain_text(re.compile("0:1 .*conflicting_id"))
    expect(step(page, "dropped as a repeat")).to_contain_text("0:2")


def test_a_long_id_is_not_cut_off_on_a_phone(page, local_job):
    id = "f" * 100
    job = local_job(Positive()).pay(payment(id)).pay(payment(id, 2))
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto(f"/#/journey/{job.name}?id={id}")
    assert step(page, "Rejected").evaluate("step => step.scrollWidth <= step.clientWidth")
    follow(page, "conflicting_id")
    expect(page.locator(".card-head h2")).to_have_text("Only the reason conflicting_id")
    page.get_by_label("Details").click()
    assert page.locator(".details pre").first.evaluate("record => record.getBoundingClientRect().right") < 380


def test_a_journey_says_why_its_record_is_not_decoded(page, local_job, monkeypatch):
    job = local_job(Positive()).pay(payment("p"))
    monkeypatch.setattr("emberlog.console.payloads.RecordDecoder", Mock(side_effect=EmberlogError("no registry")))
    page.goto(f"/#/journey/{job.name}?id=p")
    expect(page.locator(".notice")).to_have_text("The record is shown undecoded: no registry.")


def test_figures_lead_to_their_records_and_a_retried_one_counts_once(page, local_job, monkeypatch):
    job = local_job(Positive(), Fragile()).pay(payment("erred", shop=13), payment("both", -1, shop=13))
    job.pay(*map(payment, range(50)))
    page.goto(f"/#/applications/{job.name}")
    expect(figure(page, "Decided")).to_have_text("52")
    follow(page, "negative")
    expect(page.locator("tbody a")).to_have_text(["both"])
    page.go_back()
    expect(figure(page, "Errors")).to_have_text("2")
    figure(page, "Errors").get_by_role("link").click()
    expect(page.locator("tbody a")).to_have_text(["both", "erred"])
    expect(page.locator("tbody tr").last).to_contain_text("shop 13 is unknown")
    page.get_by_role("button", name="Retry errors").click()
    expect(page.get_by_role("dialog")).to_contain_text("Retry 1 error?")
    confirm(page, "Retry")
    expect(page.locator(".notice.good")).to_contain_text("Handed 1 error back")

    monkeypatch.setattr(Fragile, "is_mended", True)
    job.step()
    page.get_by_role("button", name="Refresh").click()
    expect(page.locator("tbody a")).to_have_text(["both"])
    page.goto(f"/#/applications/{job.name}")
    expect(figure(page, "Errors")).to_have_text("1")
    expect(figure(page, "Decided")).to_have_text("52")
    page.goto(f"/#/journey/{job.name}?id=erred")
    expect(page.locator(".timeline .badge")).to_have_text(["Pass", "Pass", "Validated"])


def test_a_held_record_is_decided_under_a_login_and_its_journey_follows(browser, local_job, registry, tmp_path):
    job, users = local_job(Large()).pay(payment("big", 9), payment("bigger", 10)), tmp_path / "users"
    Commands("").run("passwd", users, "ann", stdin="secret")
    Commands("").run("passwd", users, "bob", "--read-only", stdin="secret")
    with Console(job.address, registry.url, serving=Serving(credentials=users)) as console:
        ann, bob = (
            Visit(browser, base_url=console.url, http_credentials={"username": name, "password": "secret"}).page
            for name in ("ann", "bob")
        )
        bob.goto(f"/#/journey/{job.name}?id=big")
        expect(step(bob, "large")).to_contain_text(re.compile("Waits for a person since .*large 9"))
        ann.goto(f"/#/review/{job.name}")
        expect(ann.locator("tbody a")).to_have_text(["big", "bigger"])
        ann.get_by_role("button", name="Fail").first.click()
        ann.get_by_label("Why").fill("<b>stolen</b>")
        confirm(ann, "Fail")
        expect(ann.locator("tbody tr").first).to_contain_text("Decided by ann")
        job.step()
        expect(ann.locator("tbody a")).to_have_text(["bigger"])
        expect(step(bob, "ann decided")).to_contain_text("<b>stolen</b>")
        expect(bob.locator(".card-head")).to_have_text("bigFailed")

        bob.goto(f"/#/review/{job.name}")
        expect(bob.locator("tbody a")).to_have_text(["bigger"])
        expect(bob.get_by_role("button", name="Pass")).to_be_hidden()
        decision = {"id": "bigger", "result": "PASS", "why": "mine"}
        assert bob.request.post(f"/api/decide?application={job.name}", data=decision).status == 403
        for page in (ann, bob):
            page.close()


def test_of_two_held_records_with_one_id_only_the_older_can_be_decided(page, job_with):
    job = job_with(Large(), repeat_window=timedelta(milliseconds=1)).pay(payment("p", 9)).pay(payment("p", 9))
    page.goto(f"/#/review/{job.name}")
    expect(page.locator("tbody td:nth-child(3)")).to_have_text(["Pass Fail", "Behind another with this id"])
    page.locator("tbody a").first.click()
    expect(step(page, "unless the job had forgotten")).to_contain_text("0:1")


def test_a_shadow_check_shows_what_it_would_have_changed(page, local_job):
    job = local_job(Positive(), Cap()).pay(payment("small"), payment("large", 3), payment("failed anyway", -3))
    page.goto(f"/#/applications/{job.name}")
    expect(page.locator(".node.check", has_text="cap")).to_contain_text("Shadow")
    row = page.locator("tr.opens", has_text="cap")
    expect(row.locator("td.number")).to_have_text(["3", "2 (66.7%)", "1"])
    row.get_by_label("Details").click()
    expect(page.locator(".details tbody a")).to_have_text(["large", "failed anyway"])
    expect(page.locator(".details tbody td:nth-child(2)")).to_have_text(["Validated", "Failed"])
    row.get_by_role("link", name="3").click()
    expect(page.locator("tr.opens td.clip")).to_have_text([re.compile('"check": ?"cap"')] * 3)


def test_a_reason_leads_to_its_letters_and_only_they_are_redriven(page, job):
    job.reject(b"a", b"b")
    job.reject(b"c", reason="missing_id")
    page.goto("/#/dead-letters")
    page.locator("tr", has_text=job.letters).get_by_role("link", name="undecodable · 2").click()
    expect(page.locator("tr.opens .tag")).to_have_text(["undecodable"] * 2)
    page.get_by_role("button", name="Redrive all waiting").click()
    confirm(page, "Redrive")
    expect(page.locator(".notice.good")).to_have_text("Sent 2 letters back.")
    follow(page, "All reasons")
    expect(page.locator("tr.opens td:last-child")).to_have_text(["Redrive", "Redriven", "Redriven"])


def test_redrive_all_counts_what_it_sends_on_a_live_page(page, job):
    job.reject(b"a")
    page.goto(f"/#/dead-letters/{job.letters}")
    page.get_by_label("Details").click()
    job.reject(b"b")
    expect(page.locator("tr.opens")).to_have_count(2)
    expect(page.locator(".details pre").first).to_have_text("a")
    page.get_by_role("button", name="Redrive all waiting").click()
    expect(page.get_by_role("dialog")).to_contain_text("Redrive 2 letters?")
    job.reject(b"c")
    confirm(page, "Redrive")
    expect(page.locator("tr.opens td:last-child")).to_have_text(["Redrive", "Redriven", "Redriven"])


def test_a_page_comes_back_by_itself_after_an_outage(page, local_job):
    job = local_job(Positive()).pay(payment("p"))
    page.route("**/api/*", lambda route: route.abort())
    page.goto(f"/#/journey/{job.name}")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.unroute("**/api/*")
    expect(page.locator("tbody a")).to_have_text(["p"])


def test_quality_shows_twins_old_failures_row_rules_and_a_stop(page, local_job):
    def mean(most):
        return gxe.ExpectColumnMeanToBeBetween(column="amount", max_value=most, description="usual")

    job = local_job(
        ExpectationValidator([mean(5), mean(50)], name="twins"),
        ExpectationValidator([mean(100)], name="guard", on_failure="stop"),
        ExpectationValidator(
            [gxe.ExpectMulticolumnSumToEqual(column_list=["shop", "amount"], sum_total=2)], name="rows"
        ),
    ).pay(payment("high", 10, shop=2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("emberlog.console.quality.BATCHES", 2)
        for number in range(3):
            job.pay(payment(number))
        with pytest.raises(EmberlogError), job.running():
            job.pay(payment("huge", 1000))
        page.goto("/#/quality")
        expect(page.locator(".notice.bad")).to_contain_text(re.compile(r"At \d.* guard: .*observing 1000"))
        expect(page.locator(".stats .badge")).to_have_text(["Passing", "Stopped the job"])
        last_failures = page.locator("table").first.locator("tr.opens td:nth-child(5)")
        expect(last_failures).to_have_text([re.compile(r"\d:\d"), "None"])
        expect(page.locator(".stats").first).to_contain_text(re.compile(r"Records checked\d+See the rows that failed"))
    page.locator(".stats", has_text="On each row").get_by_role("link", name="failed").click()
    expect(page.locator("tbody a")).to_have_text(["high"])
    page.goto(f"/#/applications/{job.name}")
    expect(page.locator(".node.check", has_text="twins").locator(".figure")).to_have_text("no record failed")


def test_counts_are_in_sight_and_go_on_under_a_resting_pointer(page, local_job):
    long_named = having(Positive(), name="a_check_with_a_rather_long_name")
    job = local_job(long_named, TwiceAtMost()).pay(*(payment(number, -1) for number in range(3)))
    page.goto(f"/#/applications/{job.name}")
    expect(page.locator(".split tbody td:last-child")).to_have_text(["3", "1"])
    assert page.evaluate("() => [...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)")
    page.locator(".plot").first.hover()
    job.pay(payment("next"))
    expect(figure(page, "Decided")).to_have_text("4")
    expect(page.locator(".tip").first).to_be_visible()
    figure(page, "Decided").select_text()
    job.pay(payment("last"))
    expect(page.locator(".paused")).to_contain_text("Paused while you select")
