"""JPEG 2000: a bare codestream, or one among the boxes of a JP2 file."""
