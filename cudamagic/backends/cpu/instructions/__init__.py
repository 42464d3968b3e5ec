"""One family of PTX instructions a file. Importing this package enters them all into the opcode table."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
