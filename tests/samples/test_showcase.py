import re

import mitoshot
from benchmarks.common import VNC
from tests.helpers import cli


def test_demo_writes_accurate_results(capsys, tmp_path):
    status, stdout, _ = cli(capsys, "demo", "-o", tmp_path)
    assert status == 0
    iou, _, object_f1 = map(float, re.findall(r"\d\.\d+", stdout))
    assert iou > 0.9
    assert object_f1 >= 0.9
    assert "22 slices" in stdout
    names = {"model.mitoshot", "mask.tif", "objects.tif", "objects.csv", "report.html"}
    assert names < {path.name for path in tmp_path.iterdir()}
    assert "volume_um3" in (tmp_path / "objects.csv").read_text(encoding="utf-8")


def test_run_reaches_expected_iou_on_vnc(real_data, tmp_path):
    labels, training = VNC.copy_labels(tmp_path / "labels"), mitoshot.Training(effort="low")
    result = mitoshot.run(VNC.raw, labels, tmp_path / "out", training=training)
    scores = mitoshot.evaluate(result.mask, VNC.truth)
    assert scores.scored == tuple(VNC.scored)
    assert scores.iou >= 0.82
