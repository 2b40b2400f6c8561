"""Frames that follow each other. Video files are in `unhaze.formats.video`."""
