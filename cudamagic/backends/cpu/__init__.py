"""The CPU engine: runs PTX as native code, with every access checked. `machine.Machine` is the way in."""
