import subprocess

from tests.platforms.emulators import CHECKOUT
from tests.support.programs import require_program
from tests.support.runs import read_tree, write_tree


def test_a_checkout_with_autocrlf_changes_no_model_card_or_script(tmp_path):
    """Git for Windows sets it by default."""
    texts = [*CHECKOUT.glob("model_repository/fast-field/*/[cC]*"), CHECKOUT / "edge/install.sh"]
    files = {
        path.relative_to(CHECKOUT).as_posix(): path.read_bytes()
        for path in (CHECKOUT / ".gitattributes", *filter(lambda path: path.is_file(), texts))
    }
    write_tree(tmp_path / "origin", files)
    git = require_program("git"), "-C", tmp_path / "origin", "-c", "core.autocrlf=true"
    for step in ["init", "--quiet"], ["add", "."], ["checkout-index", "--all", f"--prefix={tmp_path}/copy/"]:
        subprocess.run([*git, *step], check=True)
    assert read_tree(tmp_path / "copy") == files
