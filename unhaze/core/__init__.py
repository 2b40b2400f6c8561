"""The values that every part shares, and the ways in which they wait and retry. Nothing here does I/O."""
