from collections.abc import Callable, Sequence
from pathlib import Path
from typing import final

import numpy as np

from ._columns import Column, Spaced
from ._training import Request

VERSION: str

class Error(ValueError):
    """Options, data or a model that Oarlock cannot work with."""

@final
class Described:
    name: str
    heading: str
    help: str
    takes_value: bool
    repeats: bool
    choices: list[str]

@final
class Batches:
    names: list[str]
    rows: int
    def __new__(cls, capsule: object) -> Batches: ...

@final
class Rows:
    @staticmethod
    def path(path: str) -> Rows: ...
    @staticmethod
    def frame(
        name: str, rows: int, batches: Batches | None, columns: Sequence[tuple[str, int | Column | Spaced]]
    ) -> Rows: ...
    @staticmethod
    def tensors(name: str, tensors: Sequence[tuple[str, str, Sequence[int], np.ndarray]]) -> Rows: ...

@final
class Job:
    def cancel(self) -> None: ...
    def position(self) -> tuple[int, int, int] | None: ...
    def losses(self, skipped: int) -> list[float]: ...
    def fit(self, request: Request) -> tuple[str, str, list[tuple[str, list[int], bytes]]]: ...

@final
class Model:
    process: int
    def __new__(cls, folders: Sequence[Path], are_exports: bool, words: Sequence[str]) -> Model: ...
    def predict(
        self, job: Job, rows: Rows, words: Sequence[str], output: str | None
    ) -> tuple[bytes, int]: ...
    def evaluate(self, job: Job, rows: Rows, words: Sequence[str]) -> str: ...

def run_command(before: Sequence[str], words: Sequence[str]) -> int: ...
def options(command: str) -> list[Described]: ...
def check_options(words: Sequence[str]) -> None: ...
def class_names(model: str) -> list[str]: ...
def stored_files(folder: Path) -> list[Path]: ...
def copy_run(source: Path, target: Path, overwrite: bool) -> None: ...
def hear_notes(listener: Callable[[str], None]) -> None: ...
