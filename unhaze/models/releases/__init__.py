"""Signed model repositories: publishing one, and keeping a verified copy of it.

A published repository is `manifest.json` and `blobs/SHA256`. A blob is named after its content and the
manifest is written last, so a reader finds the old release or the new one, and never a mixture.
"""
