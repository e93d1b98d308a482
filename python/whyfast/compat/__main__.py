"""`python -m whyfast.compat script.py`: run a program with the drop-ins installed."""

import argparse
import multiprocessing
import runpy
import sys
from pathlib import Path

from whyfast.compat._redirection import DROP_INS, install


def main() -> None:
    """Run the script or module named on the command line as Python itself would."""
    parser = argparse.ArgumentParser(
        prog="python -m whyfast.compat",
        description=f"Run a Python program with whyfast in place of {', '.join(DROP_INS)}.",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", help="a script, or with -m the name of a module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the program")
    options = parser.parse_args()
    if not options.is_module and not Path(options.program).exists():
        parser.error(f"there is no file {options.program!r}")
    # argparse drops a "--" that follows the program, which is the program's to read.
    sys.argv = sys.argv[sys.argv.index(options.program, 1) :]
    install()
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The fork server would import the program before any worker has installed the drop-ins.
        multiprocessing.set_forkserver_preload([])
    if options.is_module:
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(options.program).resolve().parent)
    runpy.run_path(options.program, run_name="__main__")


if __name__ == "__main__":
    main()
