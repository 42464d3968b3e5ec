"""What can be told about PTX without running it, for the checks and for both engines."""
