"""Reads a cell's text far enough to tell its definitions from its statements. Types are the compiler's business."""

from cudamagic.cell.pasted import clean
from cudamagic.cell.splitter import Cell, split
from cudamagic.cell.text_rules import diagnose

__all__ = ["Cell", "clean", "diagnose", "split"]
