"""The GPU engine: builds run on a real card, through the driver API, with or without bounds checks."""
