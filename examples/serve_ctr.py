"""Serves a ctr model from its exports, without Oarlock. Usage: serve_ctr.py ROWS.csv BASE [DELTA...]

Prints each row's class probabilities, or its value for --loss mse. The CSV file needs a header with the
model's column names. For a model of a slot format, a slot's cell holds its ids, separated by spaces.
"""

import csv
import json
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import xxhash

MISSING = {"", "NA", "N/A", "#N/A", "NULL", "\\N", "?"}


def read_rows(export: Path) -> dict[int, np.ndarray]:
    """Each key's show, click, embed_w and embedx."""
    path = export / "table.bin"
    magic, version, _, count, width = np.fromfile(path, "S8,<u4,<u4,<u8,<u4", count=1)[0]
    if (magic, version) != (b"OARTABLE", 1):
        sys.exit(f"{path} is not a table of version 1")
    records = np.fromfile(path, [("key", "<u8"), ("row", "<f4", (3 + width,))], count=count, offset=80)
    return dict(zip(records["key"].tolist(), records["row"], strict=True))


def keys(manifest: dict, slot: str, cell: str) -> list[int]:
    if not manifest["hashed_keys"]:
        return [int(word) for word in cell.split()]
    name = " ".join(word for word in re.split(r"[\s_-]", slot) if word).upper()
    seed = xxhash.xxh3_64_intdigest(unicodedata.normalize("NFC", name).encode())
    separator = manifest["list_separator"]
    values = (value.strip() for value in (cell.split(separator) if separator else [cell]))
    return [xxhash.xxh3_64_intdigest(unicodedata.normalize("NFC", v).encode(), seed) for v in values if v]


def pool(manifest: dict, table: dict[int, np.ndarray], slot_keys: list[int]) -> np.ndarray:
    zeros = np.zeros(3 + manifest["embedding_width"], np.float32)
    total = sum((table.get(key, zeros) for key in slot_keys), zeros)
    if manifest["pooling"] == "mean":
        total = total / max(len(slot_keys), 1)
    show, click = np.log1p(total[:2])
    return np.concatenate([[show, click - show], total[2:]]) if manifest["cvm"] else total[2:]


def main(rows_file: str, *exports: str) -> None:
    table = {key: row for export in exports for key, row in read_rows(Path(export)).items()}
    newest = Path(exports[-1])
    manifest = json.loads((newest / "export.json").read_text(encoding="utf-8"))
    session = onnxruntime.InferenceSession(newest / "model.onnx")
    with open(rows_file, newline="", encoding="utf-8-sig") as file:
        rows = [{name: cell.strip() for name, cell in row.items()} for row in csv.DictReader(file)]

    pooled = [[pool(manifest, table, keys(manifest, s, row[s])) for s in manifest["slots"]] for row in rows]
    dense = [[np.nan if row[c].upper() in MISSING else float(row[c]) for c in manifest["dense"]] for row in rows]
    inputs = {"pooled": np.array(pooled, np.float32), "dense": np.array(dense, np.float32)}
    [logits] = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})

    if manifest["classes"]:
        if logits.shape[1] == 1:  # the logit of class 1
            logits = np.hstack([np.zeros_like(logits), logits])
        odds = np.exp(logits - logits.max(1, keepdims=True))
        logits = odds / odds.sum(1, keepdims=True)
    np.savetxt(sys.stdout, logits, "%.9g", ",")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
