"""The sidecars that say what a raster's numbers mean, which a batch reads along with it."""

from unhaze.batch.outputs import digest
from unhaze.core.options import Options
from unhaze.formats.sidecars import LARGEST_DESCRIPTION, description_names
from unhaze.pipeline import Dehazer
from unhaze.storage import Storage


def with_description(dehazer: Dehazer, source: Storage, name: str, options: Options) -> tuple[Dehazer, str]:
    """A dehazer that knows them, and text that differs whenever they or the spectral model's weights do."""
    names = description_names(name, options)
    found = {entry.name for entry in source.find(names) if entry.size <= LARGEST_DESCRIPTION} if names else ()
    texts = tuple(source.read(each) for each in names if each in found)
    weights = (
        [dehazer.estimator(options).suited_to(True).model.digest.encode()]
        if names and options.every_band
        else []
    )
    return dehazer.described_by(texts), f"/{digest([*texts, *weights])}" if texts or weights else ""
