"""The `oarlock` command. It is the one part of the package that takes over the process."""

import os
import signal
import sys
from typing import NoReturn

from . import _native, _nvidia

# `launch` starts ranks with this. Unlike `-m`, it finds this very package, and nothing in the working folder.
_START = "import sys; sys.path[0] = sys.argv.pop(1); from oarlock._command import main; main()"


def main() -> NoReturn:
    # Python changes what these two do. A Ctrl-C that the shell has told it to ignore stays ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    _nvidia.offer_wheels()
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.exit(_native.run_command(["-c", _START, home], sys.argv[1:]))
