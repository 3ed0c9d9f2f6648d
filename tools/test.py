"""OpenMMLab's usual entry point, and the same as `rawadapt test`."""

import sys

from rawadapt.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
