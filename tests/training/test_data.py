import numpy as np
import pytest
import torch

from tests.support.pictures import clear_picture
from tests.training.conftest import save
from unhaze_training.data import bank
from unhaze_training.data.depth import guess_depth
from unhaze_training.data.folders import find_clear, find_pairs, read_pair, split_by_site
from unhaze_training.errors import DatasetError
from unhaze_training.synthesis import mixed, paddy, twins
from unhaze_training.synthesis.marks import add_marks

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("hazy", "clear"),
    [
        ("RICE1/cloud/7.png", "RICE1/label/7.png"),
        ("Haze1k_thin/dataset/train/input/7-inputs.png", "Haze1k_thin/dataset/train/target/7-targets.png"),
        ("outdoor/hazy/0007_0.8_0.2.jpg", "outdoor/gt/0007.png"),
        ("OTS/haze/part1/0007_0.8_0.2.jpg", "OTS/clear/0007.jpg"),
        ("Hazy/thin_07.JPG", "GT/thin_07.png"),
    ],
)
def test_published_layouts_are_paired(tmp_path, hazy, clear):
    for name in (hazy, clear):
        save(tmp_path / name, clear_picture(32, 32))
    (tmp_path / hazy).with_name("._7.png").write_bytes(b"left by macOS")
    assert [(pair.hazy, pair.clear) for pair in find_pairs(tmp_path)] == [(tmp_path / hazy, tmp_path / clear)]


def test_one_scene_is_never_on_both_sides_of_the_split(tmp_path):
    for scene in range(3):
        for name in (f"gt/{scene}.png", f"hazy/{scene}_1.png", f"hazy/{scene}_2.png"):
            save(tmp_path / name, clear_picture(32, 32))
    training, validation = split_by_site(find_pairs(tmp_path), [])
    assert len(validation) == 2
    assert not {pair.clear for pair in training} & {pair.clear for pair in validation}


def test_faulty_pairs_are_named(tmp_path):
    with pytest.raises(DatasetError, match="no pairs found"):
        find_pairs(tmp_path)
    save(tmp_path / "hazy/a.png", clear_picture(32, 32))
    save(tmp_path / "clear/b.png", clear_picture(32, 32))
    with pytest.raises(DatasetError, match=r"a\.png: no clear picture"):
        find_pairs(tmp_path)
    save(tmp_path / "clear/a.png", clear_picture(40, 32))
    with pytest.raises(DatasetError, match="differ in size"):
        read_pair(find_pairs(tmp_path)[0])
    (tmp_path / "clear/a.png").write_bytes(b"")
    with pytest.raises(DatasetError, match="not a picture"):
        read_pair(find_pairs(tmp_path)[0])


def test_the_sky_is_farthest_and_the_ground_recedes():
    picture = clear_picture()
    assert not guess_depth(picture)[1]
    picture[:80] = (150, 180, 230)
    depth, has_sky = guess_depth(picture)
    assert has_sky
    assert depth[20].min() > depth[80].max() > depth[180].max()


@pytest.mark.parametrize("seed", range(5))
def test_synthesis_stays_in_range_and_leaves_some_pictures_clear(clear_folder, seed):
    torch.manual_seed(seed)
    views, has_sky = bank.Bank(find_clear(clear_folder), 64, CPU).draw(48)
    hazy, target, *_ = mixed(views[:, :3], views[:, 3:], has_sky)
    for batch in (hazy, target):
        assert -1e-4 <= batch.min() <= batch.max() <= 1 + 1e-4
    clear = (hazy == target).flatten(1).all(1)
    assert 0 < clear.sum() < 24
    assert hazy[~clear].amin(1).mean() > target[~clear].amin(1).mean() + 0.1


def test_synthesis_tells_the_depth_that_it_added(clear_folder):
    torch.manual_seed(0)
    views, has_sky = bank.Bank(find_clear(clear_folder), 64, CPU).draw(128)
    pairs = mixed(views[:, :3], views[:, 3:], has_sky)
    depth = pairs.depth.mean((1, 2, 3))
    assert torch.equal(depth == 0, (pairs.hazy == pairs.target).flatten(1).all(1))
    even = (depth > 0) & (pairs.depth.std((1, 2, 3)) < 0.02)
    flattened = (pairs.target.std((2, 3)) / pairs.hazy.std((2, 3)))[:, 1].log()
    assert (flattened - depth)[even].abs().median() < 0.1


def test_synthesis_asks_for_no_change_to_a_sky_in_fog(tmp_path):
    picture = clear_picture()
    picture[:140] = (150, 180, 230)
    save(tmp_path / "a.png", picture)
    torch.manual_seed(0)
    views, has_sky = bank.Bank(find_clear(tmp_path), 128, CPU).draw(48)
    pairs = mixed(views[:, :3], views[:, 3:], has_sky)
    change = torch.nn.functional.avg_pool2d(pairs.hazy - pairs.target, 4).abs().mean(1, keepdim=True)
    assert change[pairs.sky > 0.99].median() < 1 / 255 < change[pairs.known > 0].median()


def test_twins_show_each_scene_clear_and_hazy(clear_folder):
    torch.manual_seed(0)
    views, has_sky = bank.Bank(find_clear(clear_folder), 64, CPU).draw(32)
    clear, pairs = twins(views[:, :3], views[:, 3:], has_sky)
    assert (pairs.depth.amax((1, 2, 3)) > 0).all()
    assert (clear - pairs.target).abs().median() < (clear - pairs.hazy).abs().median() / 3


def test_marks_are_small_and_change_only_what_they_cover():
    torch.manual_seed(0)
    pictures = torch.full((200, 3, 64, 64), 0.5)
    marked, cover = add_marks(pictures, 0.5)
    assert torch.equal(marked * (cover == 0), pictures * (cover == 0))
    shares = cover.mean((1, 2, 3))
    assert 70 < (shares > 0).sum() < 130
    assert shares[shares > 0].median() < 0.02
    assert (marked.amin((0, 2, 3)) < 0.05).all()
    assert (marked.amax((0, 2, 3)) > 0.95).all()


def test_dunets_recipe_follows_the_given_depth_map(tmp_path):
    save(tmp_path / "clear/a.png", np.zeros((64, 64, 3), np.uint8))
    save(tmp_path / "depth/a.png", np.full((64, 64), 5000, np.uint16))
    views, has_sky = bank.Bank(find_clear(tmp_path / "clear", tmp_path / "depth"), 64, CPU).draw(2)
    hazy = paddy(views[:, :3], views[:, 3:], has_sky).hazy
    assert (hazy * 255).numpy() == pytest.approx(170 * (1 - np.exp(-2)), abs=0.1)


def test_more_pictures_than_fit_in_memory_are_all_seen(tmp_path, monkeypatch):
    for level in range(6):
        save(tmp_path / f"{level}.png", np.full((32, 32, 3), 40 * level, np.uint8))
    monkeypatch.setattr(bank, "MEMORY", 2 * 48 * 48 * 4)
    torch.manual_seed(0)
    pictures = bank.Bank(find_clear(tmp_path), 32, CPU)
    seen = {round(view[0].mean().item() * 255) for _ in range(30) for view in pictures.draw(41)[0]}
    assert len(pictures.pixels) == 2
    assert seen == {0, 40, 80, 120, 160, 200}
