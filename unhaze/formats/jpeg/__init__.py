"""JPEG as other formats use it too: its segments, its codec, and the previews that files carry in it."""
