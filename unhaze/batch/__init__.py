"""Dehazes the pictures in a tree, and copies the rest. Folder runs and jobs share the code for each file."""
