"""Serves exports with ONNX Runtime, by the manual alone. Usage: serve_export.py ROWS.csv BASE [DELTA...]

It shares no code with Oarlock, so the tests can tell that the documented formats are the real ones.
Prints each row's class probabilities, or its value for --loss mse. The CSV file needs a header with the
model's column names. For a model of a slot format, a slot's cell holds its ids, separated by spaces.
"""

import csv
import decimal
import itertools
import json
import re
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import xxhash

# In lower case: what people, C, pandas and spreadsheets write where they have no number.
MISSING_NUMBERS = {
    *("", "na", "n/a", "n.a.", "null", "none", "nil", "missing", "unknown", "undefined", "\\n"),
    *("?", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("nan", "-nan", "+nan", "nan(ind)", "-nan(ind)", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan", "<na>", "nat"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
MISSING_KEYS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"}
FLOAT = r"-?(0|[1-9][0-9]*)(\.0+|,0|,00)|-?[1-9]([.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,2}"
DTYPES = {"float": "f4", "double": "f8", "int32": "i4", "int64": "i8", "bool": "?"}
HEADER = np.dtype(
    {
        "names": ["magic", "version", "count", "width", "has_date", "date", "decay"],
        "formats": ["S8", "<u4", "<u8", "<u4", "<u4", "<u4", "<f4"],
        "offsets": [0, 8, 16, 24, 32, 36, 40],
        "itemsize": 80,
    }
)


@dataclass
class Export:
    folder: Path
    manifest: dict
    date: int | None
    decay: float
    # Each key's show, click, embed_w and embedx, and the keys that are gone since the parent.
    rows: dict[int, np.ndarray]
    removed: list[int]


def checked(path: Path) -> bytes:
    """The contents of a file that ends in their checksum."""
    contents = path.read_bytes()
    if contents[-8:] != xxhash.xxh3_64_intdigest(contents[:-8]).to_bytes(8, "little"):
        sys.exit(f"{path} is cut short or damaged")
    return contents[:-8]


def read_export(folder: Path) -> Export:
    manifest = json.loads((folder / "export.json").read_text(encoding="utf-8"))
    table = checked(folder / "table.bin")
    header = np.frombuffer(table, HEADER, count=1)[0]
    if manifest["format_version"] > 2 or (header["magic"], header["version"]) != (b"OARTABLE", 1):
        sys.exit(f"{folder} has a newer format than this script reads")
    layout = [("key", "<u8"), ("row", "<f4", (3 + int(header["width"]),))]
    records = np.frombuffer(table, layout, count=int(header["count"]), offset=HEADER.itemsize)
    rows = dict(zip(records["key"].tolist(), records["row"].copy(), strict=True))
    removed = np.frombuffer(checked(folder / "removed.bin"), "<u8").tolist() if manifest.get("removed") else []
    date = int(header["date"]) if header["has_date"] else None
    return Export(folder, manifest, date, float(header["decay"]), rows, removed)


def follows(delta: Export, parent: Export) -> bool:
    if "id" in parent.manifest:
        return bool(delta.manifest.get("parent") == parent.manifest["id"])
    # An export of format 1 has no id. It is known by its weights, if the delta's run has recorded them.
    weights = xxhash.xxh3_64_hexdigest((parent.folder / "weights.safetensors").read_bytes())
    return delta.manifest.get("parent_weights") in (None, weights) and (parent.date or 0) <= (delta.date or 0)


def check_chain(chain: list[Export]) -> None:
    if chain[0].manifest["kind"] != "base":
        sys.exit(f"{chain[0].folder} is a delta: the chain must start with a base")
    for parent, delta in itertools.pairwise(chain):
        if delta.manifest["kind"] != "delta":
            sys.exit(f"{delta.folder} is a base, which has no parent: start the chain with it")
        if not follows(delta, parent):
            sys.exit(f"the chain is broken: {parent.folder} is not the parent of {delta.folder}")


def merge(chain: list[Export]) -> dict[int, np.ndarray]:
    """The rows as of the last export's date."""
    table: dict[int, np.ndarray] = {}
    newest = chain[-1]
    # A table's first date brings no decay.
    first_date = next((export.date for export in chain if export.date is not None), 0)
    for export in chain:
        if export.manifest.get("complete"):
            table.clear()
        for key in export.removed:
            table.pop(key, None)
        days = (newest.date or 0) - (first_date if export.date is None else export.date)
        for row in export.rows.values() if days else ():
            row[:2] *= newest.decay**days
        table.update(export.rows)
    return table


def spelling(text: str, digits: int) -> str:
    """The one spelling of a value, under the key rule "value". It is empty if the value is missing."""
    if text in MISSING_KEYS:
        return ""
    if text in ("True", "TRUE", "False", "FALSE"):
        return text.lower()
    if re.fullmatch(FLOAT, text):
        number = decimal.Decimal(text.replace(",", "."))
        if number == int(number) and abs(number) < 10**20:
            text = str(int(number))
    return text.zfill(digits) if text.isascii() and text.isdigit() else text


def keys(manifest: dict, slot: str, cell: str) -> list[int]:
    if not manifest["hashed_keys"]:
        return [int(word) for word in cell.split()]
    position = manifest["slots"].index(slot)
    # Columns that share their keys are hashed with one name.
    key_name = manifest.get("key_names", manifest["slots"])[position]
    name = " ".join(word for word in re.split(r"[\s_-]", key_name) if word).upper()
    seed = xxhash.xxh3_64_intdigest(unicodedata.normalize("NFC", name).encode())
    separator = manifest["list_separator"]
    values = [value.strip() for value in (cell.split(separator) if separator else [cell])]
    if manifest.get("key_rule", "text") == "value":
        values = [spelling(value, manifest["key_digits"][position]) for value in values]
    return [xxhash.xxh3_64_intdigest(unicodedata.normalize("NFKC", v).encode(), seed) for v in values if v]


def pool(manifest: dict, table: dict[int, np.ndarray], slot_keys: list[int]) -> np.ndarray:
    zeros = np.zeros(3 + manifest["embedding_width"], np.float32)
    total = sum((table.get(key, zeros) for key in slot_keys), zeros)
    if manifest["pooling"] == "mean":
        total = total / max(len(slot_keys), 1)
    show, click = np.log1p(total[:2])
    return np.concatenate([[show, click - show], total[2:]]) if manifest["cvm"] else total[2:]


def number(cell: str) -> float:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.lower() in MISSING_NUMBERS:
        return np.nan
    return int(cell) if re.fullmatch(r"-?[0-9]+", cell) else float(cell)


def fill(manifest: dict, table: dict[int, np.ndarray], name: str, row: dict[str, str]) -> list:
    """What the model's input of this name gets for a row."""
    # A built-in model lists no inputs: it has `pooled` and `dense`.
    inputs = {entry["name"]: entry for entry in manifest.get("inputs", [])}
    entry = inputs.get(name, {"gets": name})
    if entry["gets"] == "dense":
        return [number(row[column]) for column in manifest["dense"]]
    if entry["gets"] == "pooled":
        histories = {other["column"] for other in inputs.values() if other["gets"] == "history"}
        slots = [slot for slot in manifest["slots"] if slot not in histories]
        return [pool(manifest, table, keys(manifest, slot, row[slot])) for slot in slots]
    cell = row[entry["column"]]
    if entry["gets"] == "column":
        return [number(value.strip()) for value in cell.split(manifest["list_separator"])]
    length = entry["shape"][0] if entry["gets"] == "history" else int(np.prod(entry["shape"]))
    last = keys(manifest, entry["column"], cell)[-length:]
    if entry["gets"] == "mask":
        return [place < len(last) for place in range(length)]
    return [pool(manifest, table, last[place : place + 1]) for place in range(length)]


def main(rows_file: str, *exports: str) -> None:
    chain = [read_export(Path(export)) for export in exports]
    check_chain(chain)
    table, manifest = merge(chain), chain[-1].manifest
    session = onnxruntime.InferenceSession(chain[-1].folder / "model.onnx")
    with open(rows_file, newline="", encoding="utf-8-sig") as file:
        rows = [{name: cell.strip() for name, cell in row.items()} for row in csv.DictReader(file)]

    inputs = {}
    for node in session.get_inputs():
        # The model says which precision it takes: columns such as timestamps need more than 32 bits.
        dtype = DTYPES[node.type.removeprefix("tensor(").removesuffix(")")]
        values = np.array([fill(manifest, table, node.name, row) for row in rows], dtype)
        inputs[node.name] = values.reshape(len(rows), *node.shape[1:])
    logits = session.run(None, inputs)[0].reshape(len(rows), -1)

    if session.get_modelmeta().custom_metadata_map.get("oarlock.output") == '"probabilities"':
        logits = np.hstack([1 - logits, logits]) if logits.shape[1] == 1 else logits
    elif manifest["classes"]:
        if logits.shape[1] == 1:  # the logit of class 1
            logits = np.hstack([np.zeros_like(logits), logits])
        odds = np.exp(logits - logits.max(1, keepdims=True))
        logits = odds / odds.sum(1, keepdims=True)
    np.savetxt(sys.stdout, logits, "%.17g" if logits.dtype == np.float64 else "%.9g", ",")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
