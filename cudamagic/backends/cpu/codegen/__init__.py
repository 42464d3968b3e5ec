"""PTX to LLVM IR. `program.py` lists the passes in order."""
