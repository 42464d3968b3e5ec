"""What `--profile` and `--map` make of the trace of a launch."""
