import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.quality.camera import through_haze
from benchmarks.quality.subject import halved
from tests.support.pictures import add_haze, clear_picture
from tests.training.conftest import save


def test_the_halves_split_every_folder_and_share_nothing():
    paths = [Path(site, f"{number}.png") for site in "ba" for number in (2, 0, 1)]
    assert [path.as_posix() for path in halved(paths, "set-aside")] == ["a/1.png", "b/1.png"]
    assert sorted(halved(paths, "tuning") + halved(paths, "set-aside")) == halved(paths, "all")


def test_a_metering_camera_loses_contrast_and_not_brightness():
    clear = clear_picture()
    hazy = through_haze(clear, 0.5, np.random.default_rng(0))
    assert hazy.std() < clear.std() / 2
    assert ((hazy / 255) ** 2.2).mean() == pytest.approx(((clear / 255) ** 2.2).mean(), rel=0.05)


def test_one_command_scores_a_model(tmp_path):
    for seed in range(4):
        clear = clear_picture(seed=seed)
        for folder in ("unseen/site", "pairs/set/clear", "flights/clear_field"):
            save(tmp_path / folder / f"{seed}.jpg", clear)
        for folder in ("hazy", "hazy_thin", "pairs/set/hazy"):
            save(tmp_path / folder / f"{seed}.jpg", add_haze(clear))
    parts = [f"--only={part}" for part in ("verdicts", "flights", "marks", "size", "pairs", "cost")]
    call = [sys.executable, "-m", "benchmarks.quality", tmp_path, *parts, "--sheets", tmp_path / "sheets"]
    output = subprocess.check_output(call, text=True, encoding="utf-8", cwd=Path(__file__).parents[2])
    for line in ("clear: 0 of 2 move", "hazy: 4 of 4 do", "clear_field: 0 of 2 rewritten", "set (2): ours"):
        assert line in output
    assert (tmp_path / "sheets/1.png").exists()
