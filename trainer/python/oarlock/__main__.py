"""`python -m oarlock` is the `oarlock` command."""

from ._command import main

main()
