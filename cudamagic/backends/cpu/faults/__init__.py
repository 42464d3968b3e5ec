"""What went wrong inside a kernel, in the user's words. The GPU shares all but `reading.py` and `locals.py`."""
