"""Scores a model: its verdicts, its steadiness, its pictures, and what COLMAP makes of them."""
