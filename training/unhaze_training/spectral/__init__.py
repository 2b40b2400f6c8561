"""Training and scoring on multispectral and hyperspectral pictures."""
