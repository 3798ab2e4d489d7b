"""Finds NVIDIA's wheels where this interpreter would import them, whether or not its environment is active."""

import glob
import os
import sys

_VARIABLE = "OARLOCK_CUDA_LIBS"


def offer_wheels() -> None:
    """Adds their folders to those that the CUDA backend searches, after any that the user has named."""
    named = [folder for folder in os.environ.get(_VARIABLE, "").split(os.pathsep) if folder]
    sites = [site for site in sys.path if os.path.isabs(site)]
    found = [
        folder
        for site in sites
        for folder in sorted(glob.glob(os.path.join(glob.escape(site), "nvidia", "*", "lib")))
        if folder not in named
    ]
    if found:
        os.environ[_VARIABLE] = os.pathsep.join(named + found)
