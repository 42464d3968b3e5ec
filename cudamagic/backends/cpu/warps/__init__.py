"""Runs a warp's 32 lanes at once, as vector code. `tier.py` says when, and `program.py` lists the passes."""
