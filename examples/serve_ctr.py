"""Serves a click model from its exports. Usage: serve_ctr.py ROWS BASE [DELTA...]

Prints each row's class probabilities, or its value for --loss mse. A server would load the model once, and call
`predict_proba` with a frame for each request.
"""

import sys

import numpy as np

import oarlock


def main(rows: str, base: str, *deltas: str) -> None:
    model = oarlock.load(base, *deltas)
    values = model.predict_proba(rows) if len(model.classes_) else model.predict(rows)
    np.savetxt(sys.stdout, values, "%.17g", ",")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (oarlock.Error, OSError) as error:
        sys.exit(str(error))
