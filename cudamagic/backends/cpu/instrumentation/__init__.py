"""Replays of a launch, and what `--profile`, `--map`, `--trace` and `--why` make of them."""
