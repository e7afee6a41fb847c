"""Reports, in a headless Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import SYNTHETIC
from tests.watching.runs import CLASSES, PROMPT, everything

# The browser's own background requests go nowhere.
OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--no-proxy-server",
]


@pytest.fixture
def page():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium, or set CHROMIUM"
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=OFFLINE).new_page(
            offline=True
        )
        page.on(
            "console", lambda message: message.type == "error" and complaints.append(message.text)
        )
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:", "blob:"))
                or complaints.append(request.url)
            ),
        )
        yield page
    assert complaints == []


def opened(page, file):
    page.goto(file.as_uri())
    page.wait_for_selector("#time .bars", timeout=60_000)
    return page.locator(
        "#curves figure", has=page.get_by_role("heading", name="train/loss", exact=True)
    ).locator(".plot")


def test_a_report_compares_runs_and_its_controls_work(yard, page):
    names = ["plain", "<b>x<br>&amp; %{y}"]
    runs = [
        yard.train(*everything(yard), f"optimizer.main.lr={lr}", f"run.dir='{name}'")
        for lr, name in zip((0.001, 0.004), names, strict=True)
    ]
    assert yard("report", *names).stdout == "report.html\n"
    plot = opened(page, yard.folder / "report.html")
    assert plot.evaluate("p => p.data.map(t => t.y)") == [run.column("train/loss") for run in runs]
    assert page.locator("th.setting").all_inner_texts() == ["optimizer.main.lr"]
    assert [text.strip() for text in page.locator("#runs label").all_inner_texts()] == names
    heads = page.locator("#runs th").all_inner_texts()
    assert heads.index("optimizer.main.lr") < heads.index("val/loss") and "val/ce" not in heads
    best = max(runs, key=lambda run: max(run.column("val/top1")))
    assert page.locator("#runs tr.best label").inner_text().strip() == best.folder.name
    assert "train/ce" not in page.locator("#curves h3").all_inner_texts()
    assert page.locator("#graphs rect").count() == 5
    assert page.locator("#media pre").first.text_content() == PROMPT
    assert page.locator("#media img").first.evaluate("image => image.naturalWidth") > 0
    matrix = page.locator("#media .matrix").first
    assert matrix.locator("th.column").all_text_contents() == CLASSES
    counts = runs[0].column("val/mixed/matrix")[-1]["matrix"]
    assert matrix.locator("td").all_text_contents() == [str(n) for row in counts for n in row]

    plot.locator(".point").nth(3).hover(force=True)
    expect(plot.locator(".hoverlayer")).to_contain_text(
        f"{names[1]} : {runs[1].column('train/loss')[3]:.5g}"
    )
    buttons = plot.locator(".modebar-btn").evaluate_all("all => all.map(b => b.dataset.title)")
    assert [title.split()[0] for title in buttons] == ["Download", "Zoom", "Pan", "Reset"]
    page.check("#log")
    assert plot.evaluate("p => p.layout.yaxis.type") == "log"
    page.select_option("#axis", "epoch")
    assert plot.evaluate("p => p.data[0].x") == runs[0].column("epoch")
    page.locator("#runs input").first.uncheck()
    assert plot.evaluate("p => p.data.map(t => t.y)") == [runs[1].column("train/loss")]
    page.fill("#filter", "time/data")
    assert page.locator("#curves h3").all_inner_texts() == ["time/data"]
    page.locator("#media input").first.fill("0")
    expect(page.locator("#media h3").first).to_contain_text("image/look, step 4")

    assert opened(page, runs[0].folder / "report.html").evaluate("p => p.data.length") == 1


def test_a_long_run_gets_a_small_report_that_keeps_its_spike(yard, page):
    run = yard.train(SYNTHETIC, "run.dir=r")
    short = (run.folder / "report.html").stat().st_size
    with (run.folder / "metrics.jsonl").open("w") as file:
        for step in range(1, 100_001):
            loss = 99 if step == 54_321 else 1 + step % 7 / 10
            record = {"step": step, "train/loss": loss, "time/step": 1, "text/0": f"Text {step}"}
            file.write(json.dumps(record) + "\n")
    yard("report", "r")
    assert (yard.folder / "report.html").stat().st_size < short + 200_000
    points = dict(
        opened(page, yard.folder / "report.html").evaluate(
            "p => p.data[0].x.map((x, i) => [x, p.data[0].y[i]])"
        )
    )
    assert points[54_321] == 99 and max(points) == 100_000 and 500 < len(points) <= 2001


def test_what_is_no_run_or_no_record_is_named(yard):
    assert "nowhere" in yard.fails("report", "nowhere")
    run = yard.train(*everything(yard))
    with (run.folder / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "train/l')
    yard("report", run.folder)
    with (run.folder / "metrics.jsonl").open("a") as file:
        file.write("\n")
    assert "metrics.jsonl:9" in yard.fails("report", run.folder, status=1)
