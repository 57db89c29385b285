"""The pages of the tuning log, on a log of real trials."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.service.harness import Installation
from tests.store.exports import device, first, write
from tests.store.starters import add_graphs, as_new
from tuner.lowering.lower import GENERATOR_VERSION
from tuner.store import tables
from tuner.store.database import connect
from tuner.store.exchange import import_log
from tuner.store.runs import add_run
from tuner.target.device import Device

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)>"
JOB = "1" * 32


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("log")
    with Installation(home, fake=False) as installation:
        server = installation.serve("--no-worker")
        server.when_empty = {
            path: server.http.get(path).text for path in ("/log", "/log?show=trials", "/payoff")
        }
        engine, named = connect(installation.database), device(name=MARKUP)
        add_graphs(engine, home, range(6), lambda record: record | {"generator_version": GENERATOR_VERSION})
        add_graphs(engine, home, [6], as_new)
        failed = {"status": "crash", "ms": None, "steady_ms": None, "detail": MARKUP, "generator_version": 1}
        odd = first("trial", **failed), first("duel", producer=MARKUP)
        import_log(engine, write(home / "odd", named, *(each | {"device_key": named["key"]} for each in odd)))
        server.host = add_a_job_of_this_machine(engine, home)
        yield server


def add_a_job_of_this_machine(engine, home):
    """Its graph is named MARKUP, and all its rows are of 23:30 on 1 June 2021 in UTC. Returns the device's id."""
    # In this process, every host is described alike.
    script = "from tuner.measure.host import describe_host; print(describe_host().identity)"
    host = device(**json.loads(subprocess.check_output([sys.executable, "-c", script])))
    changes = {"device_key": host["key"], "graph_key": "a" * 32, "created_at": "2021-06-01T23:30:00Z"}
    add_graphs(engine, home, [7], lambda record: record | changes, [host])
    run = add_run(engine, MARKUP, changes["graph_key"], JOB)
    with engine.begin() as connection:
        for table in (tables.trials, tables.duels):
            connection.execute(table.update().filter_by(device_key=host["key"]).values(run_id=run))
    return Device.model_validate(host["description"]).id


def items(site, table, **query):
    return site.http.get(f"/v1/{table}", params={"limit": 1000} | query).json()["items"]


def test_empty_pages_say_what_to_do_first(site):
    assert all("measured yet" in text and "Submit a graph" in text for text in site.when_empty.values())


def test_fusions_are_filtered_by_keyboard_sorted_and_exported(page, site):
    page.goto("/log")
    page.get_by_label("Verdict").select_option("fuse")
    page.get_by_label("Producer's kind").select_option("elemwise")
    page.get_by_label("Operator").press("Enter")
    expect(page).to_have_url(f"{site.url}/log?kinds=elemwise,*&verdict=fuse")
    page.get_by_role("link", name="Speed-up").press("Enter")
    expect(page).to_have_url(re.compile("sort=best"))
    wanted = items(site, "fusions", verdict="fuse", kinds="elemwise,*", sort="best")
    assert 1 < len(wanted) < len(items(site, "fusions"))
    expect(page.locator("tbody td:first-child")).to_contain_text([row["producer"] for row in wanted])
    expect(page.get_by_label("Verdict")).to_have_value("fuse")

    def exported(format):
        with page.expect_download() as download:
            page.get_by_role("link", name=format).click()
        return Path(download.value.path()).read_text()

    assert [int(row["id"]) for row in csv.DictReader(exported("CSV").splitlines())] == [
        r["id"] for r in wanted
    ]
    assert json.loads(exported("JSON"))["items"] == wanted


def test_trials_are_paged_and_compared(page, site):
    ids = [str(row["id"]) for row in items(site, "trials", sort="fastest")]
    page.goto("/log?show=trials&sort=fastest")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(ids[:50])
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(ids[50:100])

    page.goto("/trials/1")
    expect(page.locator(".source pre")).to_contain_text("void kernel(")
    with page.expect_navigation():  # until it has loaded, the last box may be another
        page.get_by_role("link", name="its trials").first.click()
    boxes, compare = page.get_by_role("checkbox"), page.get_by_role("button", name="Compare")
    boxes.first.press("Space")
    expect(compare).to_be_disabled()
    boxes.last.press("Space")
    compare.press("Enter")
    expect(page.locator("#choices .differs").first).to_be_visible()
    expect(page.locator("#choices")).to_contain_text("The loops over the output, outermost first")
    expect(page.locator("#lines .differs").first).to_be_visible()
    expect(page.locator(".notice")).to_have_count(0)
    assert "The sources are the same" in site.http.get("/compare?trial=1&trial=1").text


def test_the_payoff_counts_the_logs_rows_and_leads_to_them(page, site):
    starters = items(site, "trials", sort="oldest", since="2026-01-01")[0]["device_id"]
    rows = items(site, "fusions", kinds="elemwise,*", device=starters)
    won = sum(row["verdict"] == "fuse" for row in rows)
    page.goto(f"/payoff?kinds=elemwise,*&device={starters}")
    expect(page.locator(".summary")).to_contain_text(f"Fusing won {won} of {len(rows)} times")
    expect(page.locator(".chart .scatterlayer .point")).to_have_count(2 * len(rows))
    page.get_by_role("link", name="the wins").click()
    expect(page.locator("tbody tr")).to_have_count(won)


def click_a_point(page):
    point = page.locator(".chart").first.locator(".scatterlayer .point").first
    point.scroll_into_view_if_needed()
    point.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(MARKUP)
    point.click(force=True)
    page.wait_for_url(re.compile(r"/fusions/\d+$"))


@pytest.mark.parametrize("path", ["/payoff?kinds=*,*", "/models"])
def test_a_point_leads_to_one_row_with_its_sizes_graph_and_job(page, site, path):
    page.goto(path)
    click_a_point(page)
    (row,) = (each for each in items(site, "fusions", job=JOB) if page.url.endswith(f"/{each['id']}"))
    expect(page.locator("h1")).to_have_text(re.compile(f"{row['producer']} . {row['consumer']}"))
    expect(page.locator("#kernels tbody tr")).to_have_count(len(row["fused_kernels"] + row["split_kernels"]))
    expect(page.locator("#kernels tbody tr").first).to_contain_text(re.compile(r"float\d+\[\d"))
    expect(page.locator("dd", has_text=MARKUP)).to_be_visible()
    expect(page.get_by_role("link", name=JOB)).to_have_attribute("href", f"/jobs/{JOB}")


def test_a_name_filters_both_tabs_and_a_typo_gets_a_hint(open_page, site):
    page = open_page(site.url, refusals=[422])
    page.goto("/log")
    page.get_by_label("Graph").fill(MARKUP)
    page.get_by_label("Graph").press("Enter")
    expect(page.locator("td.graph .name")).to_have_text([MARKUP] * len(items(site, "fusions", job=JOB)))
    page.get_by_role("link", name="Trials", exact=True).click()
    expect(page.locator("td.graph .name")).to_have_text([MARKUP] * len(items(site, "trials", job=JOB)[:50]))
    for path in ("/log", "/log?show=trials", "/payoff"):
        page.goto(path)
        page.get_by_label("Operator").fill("sofmax")
        page.get_by_label("Operator").press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("did you mean 'softmax'?")
        expect(page.get_by_label("Operator")).to_have_value("sofmax")


@pytest.mark.parametrize(
    ("zone", "day", "other_day"), [("Asia/Kolkata", 2, 1), ("America/St_Johns", 1, 2), ("UTC", 1, 2)]
)
def test_dates_filter_in_the_zone_in_which_they_are_shown(open_page, site, zone, day, other_day):
    page = open_page(site.url, timezone_id=zone, locale="en-US")
    page.goto("/log")
    for chosen, count in ((other_day, 0), (day, len(items(site, "fusions", job=JOB)))):
        for label in ("From (", "To ("):
            page.get_by_label(label).fill(f"2021-06-0{chosen}")
        with page.expect_navigation():
            page.get_by_role("button", name="Filter").click()
        expect(page.locator("tbody time")).to_contain_text([f"Jun {chosen}, 2021"] * count)
        expect(page.locator("tbody tr")).to_have_count(count)
        expect(page.get_by_label("To (")).to_have_value(f"2021-06-0{chosen}")

    link, colleague = page.url, open_page(site.url, timezone_id="Asia/Tokyo")
    colleague.goto(link)
    expect(colleague.get_by_label("From (Asia/Tokyo)")).to_have_attribute("type", "datetime-local")
    with colleague.expect_navigation():
        colleague.get_by_role("button", name="Filter").click()
    assert colleague.url == link


def test_the_model_is_checked_on_this_machine_unless_another_device_is_chosen(page, site):
    page.goto("/models")
    expect(page.get_by_label("Device")).to_have_value(site.host)
    expect(page.locator("#trials .scatterlayer .point")).to_have_count(len(items(site, "trials", job=JOB)))
    expect(page.locator("#trials .accuracy")).to_contain_text(re.compile(r"\d+% of \d+"))
    (odd,) = items(site, "fusions", device=MARKUP)
    page.get_by_label("Device").select_option(odd["device_id"])
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#trials")).to_contain_text("no trial of this device")


def test_nothing_scrolls_sideways_on_a_phone(open_page, site):
    page = open_page(site.url, viewport={"width": 360, "height": 740})
    overflowing = """() => [document.documentElement, ...document.querySelectorAll(".scroll, .card, .chart")]
        .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.outerHTML.slice(0, 200))"""
    for path in (
        "/log",
        "/log?show=trials",
        "/fusions/1",
        "/trials/1",
        "/compare?trial=1&trial=2",
        "/payoff",
        "/models",
    ):
        page.goto(path)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        assert page.evaluate(overflowing) == [], path


def test_the_model_is_not_credited_with_what_it_learned_from(page, site):
    page.goto("/models")
    expect(page.get_by_role("row", name="Model 1")).to_contain_text("in use")
    expect(page.locator(".bars tbody tr")).to_have_count(24)
    expect(page.locator(".card", has_text="Times of trials")).to_contain_text("none is held out")


def test_users_text_stays_text_and_an_older_trial_has_no_source(page, site):
    (crashed,) = items(site, "trials", status="crash")
    (odd,) = items(site, "fusions", device=MARKUP)
    kinds = f"{odd['producer_kind']},{odd['consumer_kind']}"
    for path in (
        f"/log?device={quote(MARKUP)}",
        f"/payoff?kinds={kinds}",
        "/log?show=trials&status=crash",
        f"/compare?trial=1&trial={crashed['id']}",
    ):
        page.goto(path)
        expect(page.locator("main :is(td, h2, dd)", has_text=MARKUP).first).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
    expect(page.locator("main")).to_contain_text("version 1 of the code generator")


def test_a_bad_address_is_explained(site):
    for path, status, words in [
        ("/log?since=soon", 422, "is no time like"),
        ("/log?sort=fastest", 422, "newest, oldest, best, worst"),
        ("/log?colour=red", 422, "colour"),
        ("/log?operator=acos", 200, "No fusions match"),
        ("/payoff?kinds=a,b", 422, "a kind is one of"),
        ("/payoff?kinds=opaque,opaque", 200, "Choose another pair"),
        ("/trials/9999999999", 404, "no trial"),
        ("/fusions/9999999999", 404, "no fusion"),
        ("/log?graph=img", 422, "did you mean"),
        ("/models?device=Missing", 422, "no device named"),
        ("/compare?trial=1", 200, "Choose two trials"),
        ("/models?model=7", 404, "no model 7"),
    ]:
        response = site.http.get(path, headers={"accept": "text/html"})
        assert response.status_code == status and words in response.text, path
