"""A real exFAT disk, as on a camera's card: it ignores case, has no links and refuses some names."""

import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.programs import require_program, skip_unless_ci


@contextmanager
def exfat_disk(folder, megabytes=16):
    """Yields the folder where it is mounted."""
    mkfs, mount, losetup = map(require_program, ("mkfs.exfat", "mount.exfat-fuse", "losetup"))
    image, card = folder / "card.img", folder / "card"
    card.mkdir()
    with image.open("wb") as file:
        file.truncate(megabytes * 1024**2)
    _call(mkfs, image)
    with ExitStack() as undo:
        try:
            device = _call(losetup, "--find", "--show", image)
            undo.callback(_call, losetup, "--detach", device)
            _call(mount, device, card)
        except subprocess.CalledProcessError as error:
            skip_unless_ci(f"an exFAT disk cannot be mounted here: {error.stderr}")
        undo.callback(_call, "umount", "--lazy", card)
        yield card


def _call(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
