"""The compiled loops over pixels, and what is built directly on them."""
