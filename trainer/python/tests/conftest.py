import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[3]
# The binary, if the tests are given one, and otherwise the package's own command.
COMMAND = [os.environ["OARLOCK"]] if "OARLOCK" in os.environ else [sys.executable, "-m", "oarlock"]
# Enough to learn an easy table, in a debug build.
QUICK = {"model": "tabular:8", "epochs": 4, "batch": 32, "lr": 0.05}


@pytest.fixture(autouse=True)
def folders(tmp_path, tmp_path_factory, monkeypatch):
    """Every test runs in an empty folder, and must leave no temporary folder of Oarlock's."""
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    yield
    assert not list(temporary.glob("oarlock*"))


def command(words):
    done = subprocess.run([*COMMAND, *words.split()], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(program, **options):
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def shops(rows=200, seed=0):
    """A table whose label follows from `price` and `city`."""
    random = np.random.default_rng(seed)
    price, city = random.normal(size=rows), random.choice(["Oslo", "Lima", "Pune"], rows)
    table = pd.DataFrame({"noise": random.normal(size=rows), "price": price, "city": city})
    return table, pd.Series(np.where(price + (city == "Oslo") > 0.3, "dear", "cheap"), name="verdict")
