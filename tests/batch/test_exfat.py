"""Runs that read or write a card or a portable disk, on a real exFAT file system."""

import pytest

from tests.support.disks import exfat_disk
from tests.support.pictures import hazy_jpeg
from tests.support.runs import frames, read_tree, write_tree
from unhaze.errors import OutputExistsError
from unhaze.storage import LocalStorage
from unhaze.storage.single_output import open_output


@pytest.fixture
def card(tmp_path):
    with exfat_disk(tmp_path) as folder:
        yield folder


@pytest.mark.parametrize(
    ("first", "second"),
    [("flight", "Flight"), ("flight", "FLIGHT/out"), ("flight/DJI_0000.JPG", "Flight/dji_0000.jpg")],
)
def test_another_spelling_of_the_source_is_the_source(run, card, first, second):
    files = write_tree(card / "flight", frames(1))
    assert run(card / first, card / second, "--overwrite").exit_code == 2
    assert run(card / "flight", card / "out", "--report", card / "FLIGHT/report.html").exit_code == 2
    with (
        pytest.raises(OutputExistsError, match="source"),
        open_output(card / "flight/DJI_0000.JPG", card / "Flight/dji_0000.jpg", overwrite=True),
    ):
        pass
    assert read_tree(card / "flight") == files


@pytest.mark.parametrize("names", [("A.JPG", "A.jpg"), ("Été/a.jpg", "ÉTÉ/a.jpg")])
def test_two_sources_never_become_one_output(run, src, dst, card, names):
    write_tree(src, {name: hazy_jpeg(seed=seed) for seed, name in enumerate(names)})
    result = run(src, card / "out", "--overwrite")
    assert (result.exit_code, list(card.iterdir())) == (2, [])
    assert "would be one file" in result.stderr
    assert run(src, dst).exit_code == 0
    assert read_tree(dst).keys() == set(names)


def test_what_the_disk_cannot_hold_fails_by_name_and_the_rest_go_on(run, src, card):
    large = {f"{number}.bin": bytes((13 + number) * 1024**2) for number in range(4)}
    odd = dict.fromkeys(["12:30.jpg", "12:31/a.jpg", "caf\udce9.jpg"], hazy_jpeg())
    write_tree(card, {"other.bin": bytes(2 * 1024**2)})
    write_tree(src, frames(2) | large | odd | {"DJI_0000.JGW": b"1"})
    for _ in range(2):
        result = run(src, card / "out")
        failed = {name: each["code"] for name, each in result.records.items() if each["status"] == "failed"}
        assert failed == dict.fromkeys(large, "does_not_fit") | dict.fromkeys(odd, "invalid_name")
        assert read_tree(card / "out").keys() == {*frames(2), "DJI_0000.JGW"}


def test_a_file_that_appears_meanwhile_is_kept_without_links_too(card):
    with pytest.raises(OutputExistsError), LocalStorage(card).create("a.jpg", overwrite=False):
        (card / "A.JPG").write_bytes(b"theirs")
    assert read_tree(card) == {"A.JPG": b"theirs"}
