"""The report in a real browser, its exports, and replays."""

import csv
import json
import shutil

import imageio.v3 as imageio
import numpy as np
import pytest
from landscape import card, idle
from support import needs_renderer

from simshift import ShiftError, ShiftWarning, evaluate, limits, replay, report, sensitivity, worst_case

HOSTILE = '=1+1</td><script>document.title="hacked"</script><img src=x onerror=alert(1)>$\\x_{'
TASK = card("bowl", 1.0)
SWEEPS = [{"name": HOSTILE, "param": "a", "values": [0.5, 1.2]}, "b=0.5,2", {"product": ["a=0.5,1.5", "c=1,2"]}]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    root = tmp_path_factory.mktemp("studies")
    evaluate(TASK, {HOSTILE: idle}, sweeps=SWEEPS, episodes=4, out=root / "first")
    evaluate(TASK, {"keen": lambda observation: np.ones(1)}, sweeps=SWEEPS, episodes=4, out=root / "second")
    limits(TASK, idle, "a=0:2", episodes=2, points=3, out=root / "limits")
    sensitivity(TASK, idle, ["a=0:2", "b=0:2"], samples=16, out=root / "sensitivity")
    worst_case(TASK, idle, "a=0:2", budget=12, episodes=1, rescore=2, out=root / "worst")
    return [root / name for name in ("first", "second", "limits", "sensitivity", "worst")]


def test_the_page_in_a_browser(studies, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the extra 'test-all'")
    if not shutil.which("chromium"):
        pytest.skip("needs Debian's chromium")
    path, requests = report(studies, tmp_path / "all.html"), []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 420, "height": 800}).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert (page.locator("h2").first.inner_text(), page.locator("script").count()) == ("Conclusion", 0)
        conclusion = page.locator("#conclusion").inner_text()
        assert f"keen is the better policy here. It beats {HOSTILE} by 1" in conclusion
        for words in ("keeps 80% of its nominal return", "randomize a (", "b hardly matters", "falls from"):
            assert words in conclusion
        assert "Inert: b_0.5 and b_2 left" in page.locator("#cautions").inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert "simshift limits" in page.locator("body").inner_text()
        page.get_by_text("Mean return in each condition.").click()
        assert page.get_by_role("cell", name="b_0.5", exact=True).first.is_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").first.click()
        assert f"'{HOSTILE}" in [row[0] for row in csv.reader(download.value.path().read_text().splitlines())]
        browser.close()


def test_rebuilding_and_exporting(studies, run, tmp_path):
    before = (studies[0] / "report.html").read_bytes()
    (studies[0] / "report.html").unlink()
    assert run("report", studies[0], "--export", "paper")[0] == 0
    assert (studies[0] / "report.html").read_bytes() == before
    assert all((tmp_path / "paper" / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in ("curves", "map-1"))
    assert r"\$\textbackslash{}x\_\{ &" in (tmp_path / "paper" / "summary.tex").read_text()


def test_what_is_no_study_and_no_report_is_refused(studies, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(ShiftError, match="no report of ours"):
        report(studies[0], tmp_path / "mine.html")
    with pytest.raises(ShiftError, match="holds no finished study"):
        report(tmp_path)
    results = json.loads((studies[0] / "results.json").read_text())
    for content, message in (
        ([], "not a study's"),
        (results | {"format": 2}, "upgrade"),
        (results | {"grid": 3}, "damaged"),
    ):
        (tmp_path / "results.json").write_text(json.dumps(content))
        with pytest.raises(ShiftError, match=message):
            report(tmp_path)


@pytest.mark.parametrize("kind", ["gif", "mp4"])
def test_a_replay_has_the_same_return_and_films_both_worlds(run, tmp_path, kind):
    needs_renderer()
    if kind == "mp4":
        pytest.importorskip("imageio_ffmpeg", reason="needs the extra 'video'")
    task = {"env_id": "Hopper-v5", "max_episode_steps": 40, "env_kwargs": {"width": 120, "height": 120}}
    results = evaluate(task, "hopper-nominal", sweeps=["body_pos_xyz=1.1,1.3"], episodes=3, out="out")
    stored = results["policies"]["hopper-nominal"]["conditions"]["body_pos_xyz_1.3"]["returns"][1]
    code, text, _ = run("replay", "out", "--condition", "body_pos_xyz_1.3", "--episode", 1, "--video", f"film.{kind}")
    assert (code, f"{stored:.10g} (as stored)" in text) == (0, True)
    frames = imageio.imread(tmp_path / f"film.{kind}", index=None)[:, 32:, :, :3].astype(int)
    assert frames.shape == (8, 120, 240, 3)
    assert min(np.abs(frames[0, :, :120] - frames[0, :, 120:]).mean(), np.abs(frames[0] - frames[-1]).mean()) > 1


def test_a_replay_says_what_it_lacks_and_what_has_changed(studies):
    for arguments, message in (
        ({}, "give it with --source"),
        ({"policy": "kean"}, "Did you mean 'keen'"),
        ({"condition": "b_3"}, "Did you mean 'b_2'"),
        ({"episode": 9}, "from 0 to 3"),
        ({"video": "film.avi"}, ".mp4 or a .gif"),
    ):
        with pytest.raises(ShiftError, match=message):
            replay(studies[1], **arguments)
    with pytest.warns(ShiftWarning, match="not the stored"):
        found = replay(studies[1], source=idle)
    assert found["return"] == pytest.approx(found["stored_return"] - 1)
