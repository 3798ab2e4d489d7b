"""From keyword arguments to the command line's words, and from its messages back to keywords.

The command line's own parser says which options there are, and checks their values.
"""

import contextlib
import datetime
import difflib
import functools
import numbers
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _native, _nvidia

# The data and the results cross as Python objects.
_NOT_KEYWORDS = ("data", "eval_data", "json")
# The options whose values name columns.
OF_COLUMNS = ("label", "weight", "group", "dense", "sparse", "share_keys", "ignore")
# What is in quotes is a user's text or a whole command, and stays as it is.
_FLAG = re.compile(
    r""" "(?:[^"\\]|\\.)*" | `[^`]*` | '--(?P<shown>[a-z\d-]+)(?:\ <[^']*>)?'
    | (?<![\w/.'-])--(?P<name>[a-z][a-z\d-]*)(?:\ <[^>]*>)? (?:\ (?P<next>\w+(?:(?:[-:.,]|\.\.)\w+)*))? """,
    re.VERBOSE,
)


@functools.cache
def keywords(command: str) -> dict[str, _native.Described]:
    """A command's options by keyword. The switch `--no-shuffle` is `shuffle`, and is given when that is false."""
    options = {option.name.replace("-", "_"): option for option in _native.options(command)}

    def keyword(name: str) -> str:
        return name if name.removeprefix("no_") in options else name.removeprefix("no_")

    return {keyword(name): option for name, option in options.items() if name not in _NOT_KEYWORDS}


def check_known(given: Iterable[str], known: Collection[str], caller: str) -> None:
    for name in given:
        if name not in known:
            alike = difflib.get_close_matches(name.removeprefix("no_"), known, 1)
            hint = f": did you mean {alike[0]!r}?" if alike else ""
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}{hint}")


def words(command: str, options: Mapping[str, Any]) -> list[str]:
    """The words that say the same on the command line. `None` leaves an option at its default."""
    given = {name: value for name, value in options.items() if value is not None}
    if "cuda" in str(given.get("places")):
        _nvidia.offer_wheels()
    # joblib tells each of its workers its share of the cores. The threads never change a result.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if is_worker() and share.isdecimal() and int(share) > 0:
        given.setdefault("threads", share)
    return [word for name, value in given.items() for word in _words_of(keywords(command)[name], name, value)]


def is_worker() -> bool:
    """Whether joblib or `multiprocessing` has started this process."""
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


def is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def _words_of(option: _native.Described, name: str, value: Any) -> list[str]:
    if not option.takes_value:
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"`{name}` is True or False, not {value!r}")
        is_inverted = name != option.name.replace("-", "_")
        return [f"--{option.name}"] if bool(value) != is_inverted else []
    # A flat list of columns is one group of those that share their keys.
    is_one_group = (
        name == "share_keys" and is_list(value) and not any(is_list(it) or "," in it for it in value)
    )
    values = value if option.repeats and is_list(value) and not is_one_group else [value]
    return [f"--{option.name}={_text(name, each)}" for each in values if not is_list(each) or len(each) > 0]


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "on" if value else "off"
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Real):
        # A count may be written as 1e6.
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.date):
        return value.strftime("%Y-%m-%d")
    if is_list(value):
        return ",".join(_text(name, each) for each in value)
    raise TypeError(f"`{name}` takes a number, a string or a list of them, not {type(value).__name__}")


def reworded(message: str, arguments: Mapping[str, str]) -> str:
    """A message with keywords in place of flags. `arguments` has the caller's own names for some options."""
    by_flag = {option.name: (name, option) for name, option in keywords("train").items()}

    def replace(match: re.Match[str]) -> str:
        flag, following = match["name"] or match["shown"], match["next"]
        if flag is None:
            return match[0]
        name, option = by_flag.get(flag, (flag.replace("-", "_"), None))
        rest = f" {following}" if following else ""
        if name in arguments or option is None:
            return f"`{arguments.get(name, name)}`{rest}"
        if not option.takes_value:
            return f"`{name}={name == flag.replace('-', '_')}`{rest}"
        if following and following[0].isdigit():
            # As text, a column's number counts from 1 here too.
            is_number = re.fullmatch(r"[\d.]+", following) and name not in OF_COLUMNS
            return f"`{name}={following}`" if is_number else f'`{name}="{following}"`'
        if following in option.choices or re.match(r"(mlp|ctr|tabular|cuda|FILE)\b", following or ""):
            return f'`{name}="{following}"`'
        return f"`{name}`{rest}"

    return _FLAG.sub(replace, message)


@contextlib.contextmanager
def naming(arguments: Mapping[str, str]) -> Iterator[None]:
    """Has the library's errors name arguments, and not flags."""
    try:
        yield
    except _native.Error as error:
        raise _native.Error(reworded(str(error), arguments)) from None
    except OSError as error:
        if error.filename is not None or error.strerror is None:
            raise
        raise OSError(error.errno, reworded(error.strerror, arguments)) from None
