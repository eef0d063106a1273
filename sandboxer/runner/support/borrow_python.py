"""Run in the default image: copy its Python, with its loader and libraries, to the folder in argv[1].

The copy needs nothing of the image that it is mounted in, so it can run the runner in one with no Python.
"""

import _ctypes
import os
import re
import shutil
import subprocess
import sys


def main(target: str) -> None:
    standard = os.path.dirname(os.__file__)
    unused = shutil.ignore_patterns("test", "config-*", "ensurepip", "idlelib", "pydoc_data", "*-packages")
    shutil.copytree(
        standard, f"{target}/lib/{os.path.basename(standard)}", ignore=unused, ignore_dangling_symlinks=True
    )
    os.mkdir(f"{target}/bin")
    shutil.copy(sys.executable, f"{target}/bin/python3")
    binaries = [sys.executable, getattr(_ctypes, "__file__", sys.executable)]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        name = os.path.basename(library)
        shutil.copy(library, f"{target}/ld.so" if name.startswith("ld-") else f"{target}/lib/{name}")


main(sys.argv[1])
