"""The report's content, its size, and its behaviour in a browser."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from mitoshot.analysis.measurements import measure_objects
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.models.manifest import Validation
from mitoshot.reports.content import ReportContent
from mitoshot.reports.formatting import format_heading, format_slice_ranges
from mitoshot.reports.page import write_report
from tests.analysis.shapes import PlainMapper, source

HTML_SPECIAL_TEXT = '</script><img id="injected" src=x>&"\''


def make_box_ids(depth=12):
    ids = np.zeros((depth, 60, 80), np.uint32)
    ids[2:9, 5:15, 5:15], ids[3:6, 20:50, 30:70], ids[:4, 30:35, 5:10] = 1, 70_000, 9
    return ids


def render_report(
    directory, volumes, voxel=(20, 10, 10), slice_names=(), uncertainty=None, **fields
):
    """Write the report of a mapping of names to ids, over noise, and return its text."""
    random = np.random.default_rng(0)
    images = Dataset(
        tuple(
            Volume(name, SlicedArray(image), VoxelSize(*voxel), slice_names=slice_names)
            for name, ids in volumes.items()
            for image in [random.integers(0, 256, ids.shape, np.uint8)]
        )
    )
    sources = [source(ids, voxel, name=name) for name, ids in volumes.items()]
    content = ReportContent(
        images=images,
        ids=[entry.ids.data for entry in sources],
        measurements=measure_objects(PlainMapper(), sources),
        uncertainty=np.zeros(len(images.slices)) if uncertainty is None else uncertainty,
        **fields,
    )
    write_report(directory / "report.html", content, PlainMapper())
    return (directory / "report.html").read_text("utf-8")


def parse_frames(page):
    return json.loads(re.search(r'<script id="frames"[^>]*>(.*?)</script>', page)[1])


def decode_data_url(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))


def test_validation_score_lists_scored_slices(tmp_path):
    score = Validation(iou=0.8, f1=0.889, slices=("0", "5", "11"))
    page = render_report(tmp_path, {"s": make_box_ids()}, trained=[0, 5, 11], score=score)
    assert "From slices 0, 5, 11, each scored by a model that was trained without" in page
    assert "<span>IoU</span><b>0.800</b>" in page


def test_training_slices_give_no_score(tmp_path):
    assert "This run has no score" in render_report(
        tmp_path, {"s": make_box_ids()}, trained=[0, 11]
    )


def test_uncertain_slices_exclude_labelled_slices(tmp_path):
    uncertainty = np.zeros(500)
    uncertainty[[0, 123, 124, 377]] = 9, 5, 4, 3
    page = render_report(tmp_path, {"s": make_box_ids(500)}, uncertainty=uncertainty, trained=[0])
    gallery = re.findall(r'data-frame="(\d+)".*?<b>(\d+)</b>', page)
    assert [name for _, name in gallery[:2]] == ["123", "377"]
    assert all(parse_frames(page)[int(frame)]["name"] == name for frame, name in gallery)


def test_unknown_z_step_is_reported(tmp_path):
    page = render_report(tmp_path, {"s": make_box_ids()}, voxel=(None, 10, 10))
    assert "not to scale" in page
    assert "--voxel-size" in page
    assert "Sphericity" not in page


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 3000), (5, 30, 30)])
def test_no_objects(tmp_path, shape):
    page = render_report(tmp_path, {"s": np.zeros(shape, np.uint8)})
    assert "No objects were found" in page
    assert not decode_data_url(parse_frames(page)[0]["outlines"]).any()


def test_separate_images_keep_their_shapes(tmp_path):
    page = render_report(
        tmp_path, {"a": make_box_ids()[3:4], "b": make_box_ids()[3:4, :, :30]}, voxel=()
    )
    assert [frame["aspect"] for frame in parse_frames(page)] == pytest.approx([4 / 3, 1 / 2])
    assert "Area (px²)" in page
    assert 'id="preview"' not in page


def test_separate_stacks_and_images_together(tmp_path):
    page = render_report(
        tmp_path,
        {"a": make_box_ids(), "b": make_box_ids()[3:4], "c": make_box_ids(2)},
        trained=[13],
    )
    assert [frame["name"] for frame in parse_frames(page)][-4:] == ["a/11", "b", "c/0", "c/1"]
    assert "Objects in 3D: a" in page
    assert "from the labels on c/0." in page


def test_page_size_is_under_20_mb(tmp_path):
    random = np.random.default_rng(0)
    ids = random.integers(1, 100_000, (60, 300, 300)) * (random.random((60, 300, 300)) < 0.08)
    page = render_report(tmp_path, {"s": ids}, voxel=(), notes=[f"{n} " * 900 for n in range(3000)])
    assert len(parse_frames(page)) >= 50
    assert 10e6 < len(page.encode()) < 20e6


def test_formatting():
    assert format_heading("number_density_per_um3") == "Number density (per µm³)"
    assert format_heading("feret_diameter_px") == "Feret diameter (px)"
    assert format_slice_ranges("abcdefgh", [7, 0, 1, 2, 4, 5]) == "a to c, e, f, h"


PROBE_SCRIPT = """<script>
const observed = {}, query = (selector) => document.querySelector(selector);
const volumes = () => [...query("#objects").tBodies[0].rows].map((row) => row.cells[0].textContent);
const outlines = () => getComputedStyle(query("#viewer .outlines")).display;
const sources = () => [...document.querySelectorAll("#viewer img")].map((image) => image.src);
const readPreview = () => query("#preview").getContext("2d").getImageData(0, 0, 1400, 900).data;
const before = sources();
query("#slider").value = 0;
query("#slider").dispatchEvent(new Event("input"));
observed.moved = sources().map((source, i) => source !== before[i]);
observed.position = query("#position").textContent;
observed.outlines = [outlines(), (query("#toggle").click(), outlines())];
observed.sorted = [0, 1].map(() => (query("#objects th:nth-child(2) button").click(), volumes()));
query("[data-frame]").click();
observed.uncertainFrame = query("#slider").value;
observed.painted = readPreview().filter((value, i) => i % 4 === 3 && value === 255).length;
observed.title = query("h1").textContent;
observed.injected = Boolean(query("#injected"));
observed.requests = performance.getEntriesByType("resource").length;
addEventListener("load", () => {
  observed.broken = [...document.images].filter((image) => !image.naturalWidth).length;
  document.body.textContent = `SEEN${JSON.stringify(observed)}SEEN`;
});
</script></body>"""


def test_controls_work_in_browser(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    page = render_report(
        tmp_path,
        {HTML_SPECIAL_TEXT: make_box_ids()},
        slice_names=tuple(f"{HTML_SPECIAL_TEXT}{z}" for z in range(12)),
        uncertainty=np.arange(12) == 8,
        trained=[0],
        notes=[HTML_SPECIAL_TEXT],
        settings={HTML_SPECIAL_TEXT: HTML_SPECIAL_TEXT},
        score=Validation(iou=0.5, f1=0.5, slices=(f"{HTML_SPECIAL_TEXT}3",)),
    )
    assert "://" not in page
    probed = tmp_path / "probed.html"
    probed.write_text(page.replace("</body>", PROBE_SCRIPT), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    line = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probed.as_uri()]
    dom = subprocess.run(line, capture_output=True, text=True, check=True, timeout=120).stdout
    observed = json.loads(html.unescape(dom.split("SEEN")[1]))
    assert observed.pop("painted") > 50_000
    assert observed == {
        "moved": [True, True],
        "position": f"Slice {HTML_SPECIAL_TEXT}0 (labelled)",
        "outlines": ["block", "none"],
        "sorted": [["9", "1", "70000"], ["70000", "1", "9"]],
        "uncertainFrame": "8",
        "title": HTML_SPECIAL_TEXT,
        "injected": False,
        "requests": 0,
        "broken": 0,
    }
