"""A job's page, in Chromium, for jobs that are put straight into the database."""

import json
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from fusetune.workers.tables import jobs
from tests.dashboard.stored import GROUPS, HOSTILE, MODEL, RANGED, REPORT
from tests.dashboard.test_submitting import cancel_job
from tuner.explain.anatomy import Anatomy
from tuner.report import Report
from tuner.store.database import connect

pytestmark = pytest.mark.long


def test_a_model_is_explored_by_keyboard_and_the_view_is_a_link(page, stored):
    address = stored()
    page.goto(address)
    expect(page.locator(".stats .value")).to_contain_text(["2.00 ms", "3.00", "~1.50"])
    expect(page.locator(".node.group")).to_have_count(10)
    page.get_by_role("button", name="Zoom in").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".inspector .reason")).to_have_text("reason 2 of op2")
    expect(page.locator(".inspector .badge")).to_have_text("predicted")
    for key in ("ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".node.operator .title")).to_have_text(GROUPS[1])
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".node.group:focus")).to_contain_text("op3")

    page.get_by_role("radio", name="Best").press("ArrowRight")
    expect(page.locator(".node.operator")).to_have_count(30)
    expect(page).to_have_url(f"{address}?edge=2&plan=unfused")
    page.reload()
    expect(page.locator(".node.operator")).to_have_count(30)
    expect(page.locator(".pill[aria-current]")).to_have_attribute("data-edge", "2")

    page.goto(f"{address}?plan=tvm&edge=999")
    page.get_by_role("button", name="Expand groups").click()
    expect(page.locator(".node", has_text="op2exp")).to_contain_text(["part 1 of 2", "part 2 of 2"])


def test_a_model_opens_on_what_was_left_out_and_where_the_time_goes(page, stored):
    page.goto(stored(MODEL))
    parts = ("#left-out", ".stats", "#time", "#verdicts", "#graph")
    tops = [page.locator(part).bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    expect(page.locator("#left-out summary")).to_have_text(["text: 2 nodes", "operator Det: 1 node"])
    expect(page.locator(".stats")).to_contain_text("in 2 kernels (5 in TVM)")
    expect(page.locator("#headroom")).to_contain_text("at most ~0.50 ms 25%")
    expect(page.locator(".runtime")).to_contain_text(
        re.compile(r"openvino.*4\.50.*9\.00 ms.*2e-07", re.DOTALL)
    )
    expect(page.locator("#baseline.bad")).to_have_text("Against the baseline: slower. by 30%")
    expect(page.locator("#notes")).to_contain_text("raise “Budget”")

    rows = page.locator("#time tbody tr:visible")
    expect(rows).to_have_count(6)
    expect(rows.first).to_contain_text("dense, exp (2) op29 0\xd78 1 0.20 ms 18%")
    page.get_by_label("Show 4 more, with 18%").check()
    expect(rows).to_have_count(10)
    rows.nth(1).get_by_role("link", name="dense").click()
    expect(page.locator(".inspector h3")).to_have_text("op26")
    rows.nth(1).get_by_role("link", name="Source").click()
    expect(page.locator("pre.code")).to_contain_text("body8")


def test_distinct_verdicts_are_sorted_and_filtered_and_the_view_is_a_link(page, stored):
    def expect_rows(*starts):
        expect(page.locator("#verdicts tbody tr:visible td > a")).to_contain_text(starts)
        expect(page.locator("#verdicts tbody tr:visible")).to_have_count(len(starts))

    page.goto(stored(MODEL))
    expect_rows("conv2d", "add", "relu →", "mul", "exp", "dense →")
    badges = page.locator("#verdicts tbody .badge")
    expect(badges).to_have_text(["fuse", "fuse?", "split?", "not known", "no difference", "illegal"])
    looks = "all => all.map(getComputedStyle).map(style => style.color + style.borderStyle)"
    assert len(set(badges.evaluate_all(looks))) == 6
    first = page.locator("#verdicts tbody tr").first
    expect(first.locator("td[data-key]:not(:first-child)")).to_contain_text(
        ["2\xd76", "2", "fuse", "1.50", "0.40 ms", "fuse"]
    )

    expect(page.locator("#verdicts tr", has_text="split?")).to_contain_text("~ \u22120.90 ms")

    page.get_by_role("button", name="Saves").click()
    expect_rows("conv2d", "add", "mul", "exp", "relu →", "dense →")
    page.get_by_role("button", name="Saves").click()
    page.get_by_label("Find verdicts").fill("DENSE")
    expect_rows("relu →", "mul", "dense →")
    page.get_by_role("link", name="mul → dense").click()
    page.reload()
    expect_rows("relu →", "mul", "dense →")
    expect(page.locator(".inspector .word")).to_have_text("not known")

    page.get_by_label("Find verdicts").fill("op4 2x6")
    expect_rows("conv2d")
    page.get_by_label("Find verdicts").clear()
    page.get_by_label("Differs from TVM").check()
    expect_rows("relu →", "add")
    page.get_by_label("Verdict", exact=True).select_option("split")
    expect(page.locator("#verdicts [role=status]")).to_have_text("1 of 6 distinct")


def test_a_group_of_one_node_has_a_box_that_can_be_chosen(page, stored):
    page.goto(stored() + "?plan=unfused")
    expect(page.locator(".box")).to_have_count(30)
    box, node = (page.locator(f"{each}[data-home='0'] > rect").bounding_box() for each in (".box", ".node"))
    assert box["x"] < node["x"] and node["x"] + node["width"] < box["x"] + box["width"]
    page.locator(".box").nth(2).press("Enter")
    expect(page.locator(".inspector .kicker")).to_have_text("Group of 1")


def test_sources_and_charts_are_loaded_on_demand_and_names_stay_text(page, stored):
    page.goto(address := stored())
    expect(page.locator(".node.group")).to_have_count(10)
    assert page.evaluate("'Plotly' in window") is False
    expect(page.locator("pre.code")).to_have_count(0)
    page.goto(f"{address}?group=4")
    page.get_by_role("link", name="Source of kernel4").click()
    expect(page.locator("pre.code")).to_contain_text("body4")
    page.locator("#kernel-4").get_by_role("link", name="op12 → op13").click()
    expect(page.locator(".inspector .reason")).to_have_text("reason 12 of op12")

    point = page.locator("#roofline .point").first
    for _ in range(300):  # the last click may yet scroll the page back, away from the chart and the pointer
        page.locator("#roofline").scroll_into_view_if_needed()
        if point.count():
            page.mouse.move(0, 0)
            point.hover(force=True)
        page.wait_for_timeout(200)
        if page.locator("#roofline .hovertext").count():
            break
    expect(page.locator("#roofline .hovertext")).to_contain_text(HOSTILE)
    point.click(force=True)
    expect(page.locator("#kernel-0 pre.code")).to_contain_text(HOSTILE)
    expect(page.locator("#failures")).to_contain_text(f"signal 11 {HOSTILE}")
    expect(page.locator("main img, .hovertext a")).to_have_count(0)

    expect(point).to_have_css("fill", "rgb(79, 91, 213)")
    page.get_by_label("Theme").select_option("dark")
    expect(point).to_have_css("fill", "rgb(135, 145, 255)")
    page.goto("/jobs")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 23)")


def test_a_job_without_an_anatomy_or_a_bundle_is_still_drawn(page, stored):
    page.goto(stored(anatomy=None, pruned_at=datetime(2026, 1, 2, tzinfo=UTC)) + "?plan=unfused")
    expect(page.locator(".pill")).to_have_count(29)
    expect(page.locator("main")).to_contain_text("were deleted")
    expect(page.get_by_role("link", name="Download bundle")).to_have_count(0)


def job_without_a_worker(site, name):
    nodes = [{"name": "y", "op": "exp", "inputs": ["x"]}]
    graph = {"format": 1, "inputs": [{"name": "x", "shape": [4]}], "nodes": nodes, "outputs": ["y"]}
    return site.submit(graph, name=name, arch="sm_80")


def test_an_unfinished_job_is_followed_live_and_can_be_cancelled(page, site):
    job_id = job_without_a_worker(site, "waiter")
    page.goto("/workers")
    page.get_by_role("link", name="waiter").click()
    expect(page.locator("#activity")).to_contain_text("no live worker")

    curve = []
    for elapsed, ms in ((1, 9.0), (2, 4.0)):
        curve.append({"activity": "timing", "elapsed": elapsed, "budget": 4, "trials": 7, "best_ms": ms})
        engine = connect(site.installation.database)
        with engine.begin() as connection:
            connection.execute(jobs.update().filter_by(id=job_id).values(progress=curve[-1], curve=curve))
        expect(page.locator("#tally")).to_contain_text(f"{elapsed} of 4 s")
    expect(page.locator("#curve .point")).to_have_count(2)

    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("#status")).to_have_text("cancelled")
    assert site.job(job_id)["status"] == "cancelled"
    assert json.loads(page.locator("#curve").get_attribute("data-figure"))["data"][0]["y"][:2] == [9, 4]


def test_a_job_that_ends_does_not_keep_its_user_from_leaving(page, site):
    job_id, held = job_without_a_worker(site, "left"), []
    with page.expect_response(f"/v1/jobs/{job_id}/events"):
        page.goto(f"/jobs/{job_id}")
    page.route("/workers", lambda route: held.append(route))
    with page.expect_request("/workers"):
        page.get_by_role("link", name="Workers", exact=True).click(no_wait_after=True)
    with page.expect_response(f"/jobs/{job_id}"):
        site.cancel(job_id)
    held[0].continue_()
    expect(page).to_have_url("/workers")


def test_an_ending_is_shown_though_the_service_fails_once(open_page, site):
    page = open_page(site.url, refusals=[503])
    page.goto(address := f"/jobs/{job_without_a_worker(site, 'retried')}")
    page.route(address, lambda route: route.fulfill(status=503), times=1)
    cancel_job(page)
    expect(page.locator("main")).to_be_focused()


def test_other_endings_are_explained(site, stored):
    def text(address):
        return site.http.get(address).raise_for_status().text

    assert "it broke on &lt;b&gt;\\ud800" in text(stored(None, None, "failed", error="it broke on <b>\ud800"))
    lacking = Report.model_validate(
        dict(REPORT) | {"unsupported": [{"what": "operator Det", "nodes": ["op2"]}]}
    )
    assert "operator Det" in (shown := text(stored(lacking)))
    assert "Download bundle" not in shown
    idle = {"kernels": 0, "ms": 0, "source": "analytic", "groups": []}
    empty = Report.model_validate(dict(REPORT) | {"plans": {"best": idle, "tvm": idle}, "fusions": []})
    assert "nothing to fuse" in text(stored(empty, Anatomy()))


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/jobs/%3Cb%3E", 404),
        ("/jobs/%00", 404),
        ("/nowhere", 404),
        ("/jobs?status=x", 422),
        ("/jobs?cursor=x", 422),
    ],
)
def test_a_browser_gets_errors_as_pages(site, address, status):
    answer = site.http.get(address, headers={"Accept": "text/html"})
    assert (answer.status_code, answer.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert "script-src 'self';" in answer.headers["content-security-policy"]
    assert "<b>" not in answer.text
    assert site.http.get(address).json()["status"] == status


def test_rules_over_a_range_are_charted_and_the_range_is_submitted_again(page, stored):
    page.goto(stored(RANGED, task={"dims": {"n": [1, 4096]}}))
    expect(page.locator("#ranges")).to_contain_text("n=1..4096")
    expect(page.locator("#by-size td").last).to_have_text(
        "tie at n=1..4; not tried at n=5..7; fuse? at n=8..4096"
    )
    page.locator("#by-size").scroll_into_view_if_needed()
    expect(page.locator("#by-size .legendtext")).to_have_text(
        ["tie", "not tried", "fuse?", "measured", "estimated"]
    )
    page.get_by_role("link", name="Submit again").click()
    expect(page.get_by_label("Size of n")).to_have_value("1..4096")
