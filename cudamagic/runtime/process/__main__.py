import sys

from cudamagic.runtime.process.server import main

main(*map(int, sys.argv[1:]))
