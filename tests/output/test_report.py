"""`zerowatch report`, with the page opened in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import zerowatch
from tests.editing import rewrite, unpack
from tests.expectations import stored
from tests.jobs import TESTS
from tests.simulated import renamed
from zerowatch._cli import main
from zerowatch._output.html.report import render_html
from zerowatch._output.pictures import timeline
from zerowatch._output.pictures.drawing import NAMES

MARKUP = "<i>v</i>&lt;$x$"
SCRIPT = "</script><img src=x onerror=document.title='ran'>"
# Runs after the page's own scripts, and leaves what it saw in the DOM.
INSPECTOR = """<script>
const refused = [];
document.addEventListener("securitypolicyviolation", event => refused.push(event.blockedURI));
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const leading = all(".picture:not(:empty)").map(picture => picture.id);
all("details").forEach(details => { details.open = true; });
setTimeout(() => {
  const seen = {
    refused,
    leading,
    title: document.title,
    fetched: performance.getEntriesByType("resource").map(entry => entry.name),
    elements: all("img, i, a, iframe, tspan[style*=italic]").length,
    headings: all("h2, h3").map(heading => heading.tagName === "H3" ? "verdict" : heading.textContent),
    verdict: document.querySelector(".finding").textContent,
    pictures: Object.fromEntries(all(".picture").map(picture => [picture.id, {
      bars: all(".point path", picture).filter(bar => bar.getBBox().width > 0).length,
      texts: all("text", picture).filter(t => t.getBoundingClientRect().width > 0).map(t => t.textContent),
    }])),
  };
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
}, 2000);
</script></body>"""


def write(source, target, *options):
    assert main(["report", str(source), "-o", str(target), *options]) == 0
    return target.read_text(encoding="utf-8")


def in_browser(page, folder):
    """What the inspector saw."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    (folder / "inspected.html").write_text(INSPECTOR.join(page.rsplit("</body>", 1)), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1100,900 --virtual-time-budget=5000 --dump-dom"
    command = [chromium, *flags.split(), f"--user-data-dir={folder / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (folder / "inspected.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom, re.DOTALL)[1]))


def test_in_a_browser_the_pictures_draw_nothing_is_fetched_and_markup_stays_text(tmp_path):
    source = renamed("vision_skipped_3", tmp_path / "run", {"vision": MARKUP, "VLM": SCRIPT})
    seen = in_browser(write(source, tmp_path / "report.html"), tmp_path)
    assert seen["headings"] == ["verdict", "The job"] and seen["leading"] == ["divergence", "timeline"]
    # The page's policy refuses every request, so any attempt would be in `refused`.
    assert (seen["refused"], seen["fetched"], seen["elements"]) == ([], [], 0)
    assert seen["title"].startswith("zerowatch: ")
    assert MARKUP in seen["verdict"] and SCRIPT in seen["verdict"]
    pictures = seen["pictures"]
    assert sorted(pictures) == sorted(set(NAMES) - {"fingerprints"})  # this recording has none
    assert all(picture["bars"] >= 3 for name, picture in pictures.items() if name != "curves")
    assert f" forward {MARKUP}" in pictures["divergence"]["texts"]
    assert {f"{MARKUP} (named in the finding)", "blocks"} <= set(pictures["timeline"]["texts"])
    assert f" {MARKUP}: 4 on cpu" in pictures["placements"]["texts"]
    assert "COMPLETE" in pictures["traces"]["texts"]


def test_the_browser_test_would_notice_a_request(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    page = write(stored("short_window"), tmp_path / "report.html")
    late = "<script>setTimeout(() => { new Image().src = 'beside.png' }, 100)</script></body>"
    assert in_browser(page.replace("</body>", late), tmp_path)["refused"]


def test_a_message_stays_text_in_the_page_and_in_jupyter(tmp_path):
    run = zerowatch.load(renamed("buffer_left_on_meta", tmp_path, {"Tensor on": f"{SCRIPT}\u202e\ud800 Tensor on"}))
    for shown in (render_html(run._analysis), run._repr_html_(), run.findings._repr_html_()):
        assert (
            SCRIPT not in shown and "&lt;/script&gt;&lt;img src=x onerror=document.title=&#39;ran&#39;&gt;?? " in shown
        )
        shown.encode()


def test_a_healthy_run_says_so():
    run = zerowatch.load(stored("healthy_sft"))
    assert "no fault found" in run._repr_html_() and "no findings" in run.findings._repr_html_()
    assert 'id="divergence"' not in render_html(run._analysis)


def test_a_failed_resume_leads_with_its_traceback_and_no_picture(tmp_path):
    shown = write(stored("resume_other_width"), tmp_path / "report.html").partition("<details>")[0]
    assert "most recent call last" in shown and "zero_optimization.stage=3" in shown
    assert 'class="picture"' not in shown


@pytest.mark.parametrize(("name", "leads"), [("offload-sgd", True), ("sound", False)])
def test_a_difference_from_a_reference_run_leads_whichever_cause_explains_it(name, leads, tmp_path):
    page = write(TESTS / "rehearsals" / "recordings" / f"{name}.zip", tmp_path / "report.html")
    assert ('id="fingerprints"' in page.partition("<details>")[0]) == leads


def test_without_plotly_the_report_says_how_to_get_the_pictures(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "plotly", None)
    page = write(stored("short_window"), tmp_path / "report.html")
    assert "short-accumulation-window" in page and "pip install plotly" in page and "<script" not in page
    assert "pip install plotly" in capfd.readouterr().err


def test_a_broken_picture_does_not_cost_the_verdict(tmp_path, monkeypatch):
    monkeypatch.delenv("_ZEROWATCH_RAISE")
    monkeypatch.setattr(timeline, "draw", lambda *_: 1 / 0)
    page = write(stored("short_window"), tmp_path / "report.html")
    assert "short-accumulation-window" in page and "The timeline picture could not be drawn" in page


def test_the_bug_report_names_no_user_host_or_home(tmp_path):
    paths = {"/project": "/home/ada/secret-plan", "/env/": "/home/ada/venv/lib/python3.11/"}
    renamed("buffer_left_on_meta", tmp_path / "run", paths | {"Tensor on": "ada on gpu17 at 10.1.2.3: Tensor on"})
    for process in (tmp_path / "run").glob("*/*"):
        own = {"host": "gpu17.corp.example", "home": "/home/ada", "launch": "20260101-gpu17-9"}
        rewrite(process, lambda kind, facts, own=own: facts | own if kind == "process" else facts)
    private = "ada|gpu17|corp|secret-plan|10\\.1\\.2\\.3"
    assert re.search(private, repr(zerowatch.load(tmp_path / "run")))
    text = write(tmp_path / "run", tmp_path / "report.md")
    assert re.findall(private, text) == []
    assert "error[misplaced-state]" in text and 'File "/project/train.py"' in text
    headings = ["What happened", "Traceback", "Ranks", "Versions", "DeepSpeed configuration"]
    assert re.findall("^### (.*)", text, re.MULTILINE) == headings


def test_job_text_cannot_leave_its_code_block(tmp_path):
    message = "x\n```\n@everyone ![](x.png)\r````\n# heading\nTensor on"
    text = write(
        renamed("buffer_left_on_meta", tmp_path / "run", {"Tensor on": message}), tmp_path / "report.md", "--keep-all"
    )
    outside, fence = [], None
    for line in text.splitlines():
        ticks = re.match(r" {0,3}(`{3,})(.*)", line)
        if fence is None and ticks:
            fence = ticks[1]
        elif fence is None:
            outside.append(line)
        elif ticks and len(ticks[1]) >= len(fence) and not ticks[2].strip():
            fence = None
    assert "@everyone" in text and fence is None
    assert [line for line in outside if line and not line.startswith(("### ", "Written by"))] == []


def test_a_rank_with_no_recording_has_its_row(tmp_path):
    shutil.rmtree(unpack("vision_skipped_3", tmp_path / "run")[2])
    assert re.search(r"^2 +- +no recording", write(tmp_path / "run", tmp_path / "report.md"), re.MULTILINE)


def test_another_suffix_is_refused(tmp_path, capsys):
    assert main(["report", str(stored("short_window")), "-o", str(tmp_path / "report.pdf")]) == 2
    assert "end it in .html for a page, or in .md" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
