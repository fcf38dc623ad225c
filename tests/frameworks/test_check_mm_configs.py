"""The example that reports which configs need an operator that Boxwise lacks."""

import re

import pytest

from examples.check_mm_configs import main
from tests.frameworks.mm_configs import shipped


def report_of(package, capsys):
    """The lines about configs, and the counts of those that lack something, of all, and of the unreadable."""
    main([package])
    *lines, summary = capsys.readouterr().out.splitlines()
    return lines, *map(int, re.fullmatch(rf"{package}: (\d+) of (\d+) .*; (\d+) cannot be read", summary).groups())


def test_no_config_of_mmrotate_lacks_an_operator(mmrotate, capsys):
    lines, lacking, count, unread = report_of("mmrotate", capsys)
    assert (lacking, count, unread) == (0, 106, 1)
    assert "FileNotFoundError" in lines[-1]  # its base does not exist


def test_at_most_three_in_a_hundred_of_mmdetection_do(mmrotate, capsys):
    lines, lacking, count, unread = report_of("mmdet", capsys)
    assert lacking + unread <= 0.03 * count
    assert "carafe/mask-rcnn_r50_fpn-carafe_1x_coco.py: carafe_backward, carafe_forward" in lines  # a registered name
    assert "dcn/faster-rcnn_r50_fpn_dpool_1x_coco.py: deform_roi_pool_backward, deform_roi_pool_forward" in lines
    assert "clrnet/clrnet.py: line_nms" in lines  # which mmcv 2.2 does not have


def test_the_status_tells_whether_a_config_of_ones_own_will_run(mmdet, tmp_path, capsys):
    config, base = tmp_path / "mine.py", shipped(mmdet) / "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
    config.write_text(f"_base_ = {str(base)!r}\n")
    assert main([str(config)]) == 0
    config.write_text(f"_base_ = {str(base)!r}\nmodel = dict(neck=dict(type='FPN_CARAFE'))\n")
    assert main([str(tmp_path)]) == 1
    assert "mine.py: carafe_backward, carafe_forward" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main([str(tmp_path / "missing")])
    assert "found no config in" in capsys.readouterr().err
