"""JPEG files: their segments, their codec, and the previews that they and other formats carry."""
