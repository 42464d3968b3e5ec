"""Runs jobs in a process of their own, so that nothing a kernel does can cost the notebook its state.

`client` is the way in, and `devices` says what a device's name means on this machine.
"""
