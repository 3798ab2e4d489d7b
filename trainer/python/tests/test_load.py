import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND, ROOT, command
from numpy.testing import assert_allclose

import oarlock

TRAIN = "train --model ctr:4 --batch 16 --epochs 1 --lr 0.05 --places 1 --list-separator |"


def clicks(day, rows):
    random = np.random.default_rng(day)
    user = random.integers(40 + 20 * day, size=rows)
    tags = ["|".join(f"t{tag}" for tag in random.integers(7, size=at % 3)) for at in range(rows)]
    label = (user % 3 + random.random(rows) * 2 > 2).astype(int)
    return pd.DataFrame(
        {"user": [f"u{it}" for it in user], "tags": tags, "price": random.random(rows), "label": label}
    )


def assert_predicts_as(run, model, data):
    command(f"predict {run} --data {data} --out expected.csv")
    expected = pd.read_csv("expected.csv").iloc[:, 1:]
    assert_allclose(model.predict_proba(pd.read_csv(data)), expected, atol=1e-6)


def test_a_chain_follows_eviction_decay_and_a_complete_delta():
    days = [clicks(day, rows) for day, rows in enumerate([600, 200, 60, 30])]
    for name, rows in [*enumerate(days), ("all", pd.concat(days))]:
        rows.to_csv(f"{name}.csv", index=False)
    command(f"{TRAIN} --data 0.csv --cvm --table-decay 0.8 --date 2026-03-01 --out run0")
    command("export run0 --out export0")
    later = [
        "--date 2026-03-04 --shrink --shrink-score 4",
        "--date 2026-03-06",
        "--date 2026-03-07 --table-decay 0.5",
    ]
    for day, options in enumerate(later, 1):
        command(f"{TRAIN} --data {day}.csv --init-from run{day - 1} {options} --out run{day}")
        command(f"export run{day} --delta --out export{day}")
        assert_predicts_as(f"run{day}", oarlock.load(*(f"export{at}" for at in range(day + 1))), "all.csv")
    assert Path("export1/removed.bin").stat().st_size > 8
    small = oarlock.load("export0", "export1", "export2", table_memory="2KiB")
    assert_predicts_as("run2", pickle.loads(pickle.dumps(small)), "all.csv")
    del small

    oarlock.load("run2").save("copy")
    command("export copy --delta --out of-copy")
    assert Path("of-copy/export.json").read_text() == Path("export2/export.json").read_text()

    for chain, said in [("0 2", "chain is broken"), ("1 2", "start with a base"), ("0 0", "is a base")]:
        with pytest.raises(oarlock.Error, match=said):
            oarlock.load(*(f"export{at}" for at in chain.split()))
    for name in ("removed.bin", "table.bin", "weights.safetensors"):
        whole = (path := Path("export1", name)).read_bytes()
        for damaged in (whole[:-12], whole[:-10] + bytes([whole[-10] ^ 1]) + whole[-9:]):
            path.write_bytes(damaged)
            with pytest.raises(oarlock.Error, match=name):
                oarlock.load("export0", "export1")
        path.write_bytes(whole)


def test_runs_and_exports_of_format_1():
    shutil.copytree(ROOT / "trainer/tests/stored-days/format-1", ".", dirs_exist_ok=True)
    assert_predicts_as("tuesday", oarlock.load("base", "delta"), "monday.csv")
    oarlock.load("tuesday").save("copy")
    assert_predicts_as("tuesday", oarlock.load("copy"), "monday.csv")


def test_the_serving_example_ends_the_din_job():
    script = Path("oarlock")
    script.write_text(f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"\n')
    script.chmod(0o755)
    variables = {"OARLOCK": str(script.absolute()), "PYTHON": sys.executable, "ROWS": "200"}
    subprocess.run([ROOT / "examples/din/daily.sh"], env=os.environ | variables, check=True)
    command("predict run3 --data day4.csv --out expected.csv")
    assert_allclose(
        np.loadtxt("served.csv", delimiter=","), pd.read_csv("expected.csv").iloc[:, 1:], atol=1e-6
    )


def test_what_is_no_run_is_refused():
    with pytest.raises(FileNotFoundError):
        oarlock.load("absent")
    with pytest.raises(oarlock.Error, match="no run.json"):
        oarlock.load(".")
