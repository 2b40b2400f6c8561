"""Mosaics that are delivered in many files: which tiles belong together, and the one survey of them all."""
