#!/usr/bin/env bash
# Three days of a recommender's job, in the current folder. Each day trains on its log, scores the next day's
# and exports. A script then serves the exports, with Oarlock's Python package.
set -euo pipefail
here=$(dirname "$0") oarlock=${OARLOCK:-oarlock} python=${PYTHON:-python3} rows=${ROWS:-30000}

for day in 1 2 3 4; do
  "$python" "$here/clicks.py" $day "$rows" > day$day.csv
done

"$oarlock" train --model "$here/din.onnx" --data day1.csv --date 2026-03-01 --list-separator '|' \
  --sparse user --share-keys item,seen_items --share-keys kind,seen_kinds --batch 64 --lr 0.01 \
  --eval-data day2.csv --group user --out run1
"$oarlock" export run1 --out base

for day in 2 3; do
  "$oarlock" train --init-from run$((day - 1)) --data day$day.csv --date 2026-03-0$day --shrink \
    --eval-data day$((day + 1)).csv --group user --out run$day
  "$oarlock" export run$day --delta --out delta$day
done

"$python" "${SERVER:-$here/../serve_ctr.py}" day4.csv base delta2 delta3 > served.csv
