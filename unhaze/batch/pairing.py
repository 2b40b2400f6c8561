"""Keeps each picture in a destination with its own sidecars, and away from those of any other picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from unhaze.batch.names import described_raster, folder_of, is_flight_log, may_be_frame, pictures_of
from unhaze.batch.outputs import Output
from unhaze.batch.vrt import LARGEST_VRT
from unhaze.core.file_result import FileResult
from unhaze.errors import OutputExistsError
from unhaze.formats import sidecars
from unhaze.storage import Storage
from unhaze.storage.names import is_name
from unhaze.storage.stale_sidecars import is_overviews, refuse_misplacing, set_aside, sidecar_names

# A flight's log is checked against this many of its frames, as each costs a read of it and of its output.
FRAMES_SAMPLED = 8


@dataclass(frozen=True)
class Pairing:
    """For the file `name`, whose output is `target`. The files of a batch may come in any order."""

    source: Storage
    name: str
    destination: Storage
    target: str
    overwrite: bool

    def check_sidecar(self, output: Output) -> None:
        """Raises OutputExistsError if this file would lie beside another source's picture."""
        # With `overwrite` that picture may be about to be replaced, unless its turn has come and it failed.
        if output.is_from_source or (self.overwrite and not described_raster(self.name)):
            return
        for picture in self._strangers():
            raise OutputExistsError(
                f"it would lie beside {picture}, which was not made from this source's picture; "
                "choose another folder, or overwrite"
            )

    def stale_sidecars(self, output: Output, result: FileResult) -> list[str]:
        """What must go before this picture is written. Raises OutputExistsError if it may not."""
        found = {entry.name: entry for entry in self.destination.find(sidecar_names(self.target))}
        if not found:
            return []
        outputs = dict(zip(sidecar_names(self.name), sidecar_names(self.target), strict=True))
        own = {outputs[entry.name]: entry.name for entry in self.source.find(list(outputs))}
        if output.label and output.is_from_source:
            # The picture lies where it did, so only copies of sidecars that the source lacks can mislead.
            same_pixels = result.status == output.label["result"]["status"] == "copied"
            wanted = set(map(str.lower, own))
            return [
                name
                for name in found
                if (is_overviews(name) and not same_pixels)
                or (name.lower() not in wanted and Output(self.destination, name).label)
            ]
        kept = set()
        for name in found.keys() & own.keys():
            if is_overviews(name):
                is_kept = result.status == "copied" and self._is_copy(name, own[name])
            else:  # with `overwrite` it is left to its own task, which may be replacing it at this moment
                is_kept = self.overwrite or self._is_copy(name, own[name])
            if is_kept:
                kept.add((name.lower(), found[name].stamp))
        # By stamp too, as a disk that ignores case finds one file under two spellings.
        stale = [name for name, entry in found.items() if (name.lower(), entry.stamp) not in kept]
        if not self.overwrite:
            refuse_misplacing(self.destination, stale)
        return stale

    def clear(self, stale: Sequence[str]) -> Iterator[str]:
        """Remove the sidecars that we wrote, if we may, and set others aside. Yields words for the user."""
        for name in stale:
            sidecar = Output(self.destination, name)
            if sidecar.label and (self.overwrite or is_overviews(name)):
                self.destination.delete(name)
            elif sidecar.existing:
                yield set_aside(self.destination, name)

    def described_outputs(self) -> list[str]:
        """The outputs of the source's rasters whose overviews or statistics this file may hold."""
        raster = described_raster(self.name) or self.name
        if sidecars.is_vrt(raster):
            vrt = self.source.stat(raster)
            is_readable = vrt and vrt.size <= LARGEST_VRT
            names = sidecars.vrt_sources(self.source.read(raster), raster) if is_readable else []
            return [name for name in names if is_name(name) and self.source.stat(name)]
        if raster != self.name:
            output = described_raster(self.target)
            return [output] if output and self.source.stat(raster) else []
        return (
            [entry.name for entry in self.source.find(pictures_of(raster))]
            if sidecars.is_erdas(raster)
            else []
        )

    def _is_copy(self, output: str, sidecar: str) -> bool:
        if Output(self.destination, output, self.source.fingerprint(sidecar)).is_from_source:
            return True
        with self.source.open(sidecar) as ours, self.destination.open(output) as theirs:
            return ours.size == theirs.size and all(theirs.read(len(chunk)) == chunk for chunk in ours)

    def _strangers(self) -> Iterator[str]:
        if is_flight_log(self.name):
            for name in self._some_frames():
                frame = Output(self.destination, name)
                if frame.label and frame.label["source"] != self.source.fingerprint(name):
                    yield name
            return
        there = [entry.name for entry in self.destination.find(pictures_of(self.target))]
        ours = [entry.name for entry in self.source.find(pictures_of(self.name))] if there else []
        fingerprints = {self.source.fingerprint(name) for name in ours}
        for picture in there if ours else ():
            if picture in ours if self.name == self.target else self.target in sidecar_names(picture):
                label = Output(self.destination, picture).label
                if not label or label["source"] not in fingerprints:
                    yield picture

    def _some_frames(self) -> list[str]:
        """Frames of this folder that have an output, from its start to its end."""
        folder = folder_of(self.name)
        ours, theirs = (
            {entry.name for entry in (storage.child(folder) if folder else storage).list()}
            for storage in (self.source, self.destination)
        )
        frames = sorted(name for name in ours & theirs if "/" not in name and may_be_frame(name))
        return [str(PurePosixPath(folder, name)) for name in frames[:: len(frames) // FRAMES_SAMPLED + 1]]
