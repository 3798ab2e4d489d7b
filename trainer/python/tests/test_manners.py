import json
import logging
import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import QUICK, ROOT, python, shops

import oarlock

START = """
import os, signal, sys, threading, time
sys.modules["sklearn"] = None
import numpy as np, oarlock
X, y = np.random.default_rng(0).normal(size=(64, 3)), np.arange(64) % 2
"""


def wait_for(path, process=None):
    while not (Path(path).exists() and Path(path).stat().st_size):
        assert process is None or process.poll() is None
        time.sleep(0.02)


def test_the_import_loads_nothing_else():
    python("""
import sys, oarlock
assert not {"numpy", "sklearn", "pandas", "torch"} & sys.modules.keys()
oarlock.load, oarlock.fit
assert not {"sklearn", "pandas", "torch"} & sys.modules.keys()
""")


@pytest.mark.parametrize(
    ("options", "kind", "said"),
    [
        ({"clip_norm": -1}, oarlock.Error, "`clip_norm`"),
        ({"batch": 1.5}, oarlock.Error, "'1.5' for `batch`"),
        ({"optimizer": "adamm"}, oarlock.Error, "`optimizer`.*adamw"),
        ({"momentum": 0.9, "optimizer": "adam"}, oarlock.Error, '`momentum` needs `optimizer="sgd"`'),
        (
            {"shuffle": False, "shuffle_rows": 9},
            oarlock.Error,
            "`shuffle=False` cannot be used with `shuffle_rows`",
        ),
        ({"resume": True}, oarlock.Error, "`resume=True` needs `out`"),
        ({"ignore": "cost"}, oarlock.Error, 'no column "cost"'),
        ({"model": "mlp:4"}, oarlock.Error, '`ignore="3"`'),
        ({"shuffle": "no"}, TypeError, "`shuffle` is True or False"),
        ({"lr": {}}, TypeError, "`lr` takes"),
        ({"epoch": 1}, TypeError, "did you mean 'epochs'"),
        ({"model": "absent.onnx"}, FileNotFoundError, "absent.onnx"),
    ],
    ids=str,
)
def test_errors_name_the_argument(options, kind, said):
    with pytest.raises(kind, match=said) as raised:
        oarlock.Classifier(**options).fit(*shops())
    assert "--" not in str(raised.value)


def test_notes_go_to_the_logger_and_nothing_is_printed(caplog, capfd):
    X, y = shops()
    with caplog.at_level(logging.INFO, "oarlock"):
        oarlock.Classifier(**QUICK).fit(X.assign(**{"--fixed": 1.5}), y)
    assert any('"--fixed"' in message for message in caplog.messages)
    assert capfd.readouterr() == ("", "")


def test_ctrl_c_raises_and_leaves_a_checkpoint():
    python(f"""{START}
def handlers():
    return [line for line in open("/proc/self/status") if line.startswith(("SigCgt", "SigIgn"))]

def interrupt():
    # This can run only while training has let go of the GIL.
    while not os.path.exists("run/metrics.jsonl") or not os.path.getsize("run/metrics.jsonl"):
        time.sleep(0.02)
    during.append(handlers())
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
model, before, during = oarlock.Classifier(model="mlp:4", epochs=10**8, out="run"), handlers(), []
try:
    model.fit(X, y)
except KeyboardInterrupt:
    assert during == [before] and os.listdir("run/checkpoints") and not hasattr(model, "classes_")
else:
    raise AssertionError
""")


def test_a_forked_child_and_its_parent_both_go_on():
    python(f"""{START}
model = oarlock.Classifier(model="mlp:256,256", steps=2, places=2, threads=2, batch=64).fit(X, y)
expected = model.predict_proba(X)
for uses_it in (True, False):
    if not (child := os.fork()):
        signal.alarm(60)
        if uses_it:
            assert (model.predict_proba(X) == expected).all()
            assert (model.fit(X, y).predict_proba(X) == expected).all()
        del model
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (model.predict_proba(X) == expected).all()
model.save("run")
""")


def test_joblibs_workers_give_the_same_scores():
    python(f"""
from sklearn.model_selection import cross_val_score
{START.replace('sys.modules["sklearn"] = None', "")}
model = oarlock.Classifier(model="mlp:4", steps=3)
alone, shared = (cross_val_score(model, X, y, cv=2, n_jobs=jobs, scoring="neg_log_loss") for jobs in (1, 2))
assert (alone == shared).all()
""")


def test_an_estimator_stays_out_of_a_launchers_job(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert oarlock.Classifier(**QUICK).fit(*shops()).score(*shops()) > 0.8


@pytest.mark.parametrize("where", ["terminal", "notebook"])
def test_progress_shows(where):
    notebook = """
from types import SimpleNamespace as Fake
sys.modules["IPython"] = Fake(get_ipython=lambda: Fake(kernel=1))
"""
    program = (
        START + notebook * (where == "notebook") + "oarlock.Classifier(model='mlp:', epochs=10**8).fit(X, y)"
    )
    ours, theirs = pty.openpty() if where == "terminal" else os.pipe()
    streams = {"stderr": theirs} if where == "terminal" else {"stdout": theirs, "stderr": subprocess.DEVNULL}
    program = "import signal; signal.signal(2, signal.default_int_handler); signal.alarm(60)" + program
    with subprocess.Popen([sys.executable, "-c", program], **streams) as process:
        os.close(theirs)
        shown = os.read(ours, 200).decode()
        process.send_signal(signal.SIGINT)
    os.close(ours)
    assert re.search(r"\d+/100000000 steps, epoch \d+, loss 0\.\d", shown)


def test_nvidias_wheels_are_offered_after_the_users_folders(tmp_path, monkeypatch):
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OARLOCK_CUDA_LIBS", "mine")
    with pytest.raises(oarlock.Error):
        oarlock.Classifier(places="cuda:99").fit(*shops())
    assert os.environ["OARLOCK_CUDA_LIBS"].split(":")[:2] == ["mine", str(tmp_path / "nvidia/cu13/lib")]


def test_the_command_has_the_binarys_codes_and_launches_ranks():
    def run(words):
        return subprocess.run(
            [sys.executable, "-m", "oarlock", *words.split()], capture_output=True, check=False
        )

    assert [run(words).returncode for words in ("--version", "train --lr x", "eval absent --data x")] == [
        0,
        2,
        1,
    ]
    launched = run("launch --ranks 2 --servers 1 -- train --model mlp:4 --steps 3 --json --out run")
    assert json.loads(launched.stdout)["steps"] == 3
    assert "oarlock train --model mlp:4" in Path("run/report.html").read_text()


@pytest.mark.parametrize("start", ["", "launch --ranks 2 --servers 1 --"])
def test_ctrl_c_has_the_command_save(start):
    words = f"{start} train --model mlp:4 --epochs 1000000 --out run".split()
    with subprocess.Popen([sys.executable, "-m", "oarlock", *words]) as process:
        wait_for("run/metrics.jsonl", process)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert os.listdir("run/checkpoints")


def test_the_manuals_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) >= 5
    names = {}
    for block in sorted(blocks, key=lambda block: "torch" in block):
        if "torch" in block:
            pytest.importorskip("torch")
        exec(block, names)  # noqa: S102
