"""A published repository of tiny models, each version of which darkens a picture by its own amount."""

import io
import json
import shutil

import numpy as np
import onnx

from tests.support.models import write_model
from tests.support.pictures import hazy_picture
from unhaze.core.options import Options
from unhaze.deployment import ModelSettings
from unhaze.models.releases import keys
from unhaze.models.releases.origins import StoredOrigin, read_manifest
from unhaze.models.releases.publish import Publisher
from unhaze.models.repository import ModelRepository
from unhaze.storage import open_storage
from unhaze_training.export.triton import field_config

LEVELS_PER_VERSION = 10


def write_version(root, version, name="fast", levels=None):
    """Add a model that takes away 10 levels × its version, or `levels`, with the former as its reference."""
    usual = LEVELS_PER_VERSION * version
    write_model(root, name, version, gain=1, offset=-(usual if levels is None else levels) / 255)
    folder, gain = root / f"{name}-field" / str(version), np.ones((1, 3, 8, 8), np.float16)
    reference = io.BytesIO()
    np.savez(reference, thumbnail=np.zeros((1, 3, 64, 64), np.uint8), gain=gain, offset=gain * (-usual / 255))
    (folder / "reference.npz").write_bytes(reference.getvalue())
    (folder.parent / "config.pbtxt").write_text(
        field_config(f"{name}-field", onnx.load(folder / "model.onnx"))
    )
    return root


def version_seen(before, after):
    """The version that made one picture from the other, judged by the pixels alone."""
    return round(float(np.mean(before.astype(float) - after)) / LEVELS_PER_VERSION)


def serving(dehazer, **options):
    picture = hazy_picture(80, 60)
    return version_seen(picture, dehazer.process_array(picture, Options(**options)))


class Published:
    """A repository at `location`, by default in `folder`, which also takes its keys."""

    def __init__(self, folder, location=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.location = folder, location or str(folder / "published")
        self.key = folder / "key"
        self.trust = keys.generate(self.key)
        self.publisher = Publisher(self.location, keys.read_private(self.key))
        self.storage, self.source = open_storage(self.location), StoredOrigin(self.location)

    def publish(self, version, name="fast"):
        made = self.folder / f"made-{name}-{version}"
        if not made.exists():
            write_version(made, version, name)
        return self.publisher.publish(ModelRepository(made))

    def manifest(self):
        return read_manifest(self.source, keys.read_trusted([self.trust]))

    def settings(self, copy_dir, **more):
        """They never poll by themselves: call `dehazer.updater.poll()`."""
        defaults = {"models": self.location, "trust": (self.trust,), "poll_seconds": 3600}
        return ModelSettings(copy_dir=copy_dir, **defaults | more)

    def publish_spoilt(self, version, spoil):
        """As a bad copy to a mirror would leave it: the manifest whole, and the network `spoil(bytes)`."""
        draft = self.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        drafts = open_storage(draft)
        drafts.write("manifest.json", self.storage.read("manifest.json"))
        made = write_version(self.folder / f"made-fast-{version}", version)
        manifest = Publisher(str(draft), keys.read_private(self.key)).publish(ModelRepository(made))
        network = manifest.versions["fast"][version]["model.onnx"].name
        drafts.write(network, spoil(drafts.read(network)))
        for entry in drafts.list():  # the manifest sorts last
            self.storage.write(entry.name, drafts.read(entry.name))

    def edit_manifest(self, old, new):
        """Without signing it again."""
        envelope = json.loads(self.storage.read("manifest.json"))
        assert old in envelope["signed"]
        envelope["signed"] = envelope["signed"].replace(old, new)
        self.storage.write("manifest.json", json.dumps(envelope).encode())


def halved(data):
    return data[: len(data) // 2]


def altered(data):
    return data[:-1] + bytes([data[-1] ^ 1])
