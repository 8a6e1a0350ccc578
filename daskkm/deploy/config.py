"""Reads a cluster's config file, and names the key of any mistake in it."""

import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from dask.utils import parse_bytes, parse_timedelta

Options = dict[str, Any]
Say = Callable[[str], None]  # reports one line

TYPES = ("local", "slurm", "pbs", "ssh")


@dataclass(frozen=True)
class Wait:
    """How many workers a job needs before it starts, and how long it waits for them."""

    min_workers: int | None = None
    timeout: str | float = "10 minutes"


@dataclass(frozen=True)
class ClusterConfig:
    source: str  # The file or option to name in errors.
    type: str
    options: Options = field(default_factory=dict)  # For Dask's cluster class.
    wait: Wait = Wait()


def read_config(path: Path) -> ClusterConfig:
    try:
        with path.expanduser().open("rb") as file:
            settings = yaml.safe_load(file)
        if not isinstance(settings, dict) or "type" not in settings:
            raise ValueError(f"the key 'type' is missing: set it to one of {', '.join(TYPES)}.")
        check_keys(settings, ["type", "options", "min_workers", "timeout"])
    except OSError as error:
        raise type(error)(f"Cannot read the cluster config {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return ClusterConfig(str(path), settings.pop("type"), settings.pop("options", {}), Wait(**settings))


def local_config(n_workers: int) -> ClusterConfig:
    _check_value("--workers", n_workers, _COUNT)
    return ClusterConfig("--workers", "local", {"n_workers": n_workers})


def wait_from_environment() -> Wait:
    """The wait on a running scheduler, which has no config file."""
    settings = {}
    for key in ("min_workers", "timeout"):
        variable = f"DASKKM_{key.upper()}"
        if text := os.environ.get(variable):
            settings[key] = int(text) if text.isdecimal() else text
            _check_value(variable, settings[key], _RULES[key])
    return Wait(**settings)  # type: ignore[arg-type]


def parameters_of(*callables: Callable[..., Any]) -> set[str]:
    """The options that Dask's classes name. They pass the rest on, and fail late or not at all."""
    return {
        name
        for function in callables
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def check_keys(settings: Options, known: Collection[str], section: str = "", **own_rules: "Rule") -> None:
    """Refuse unknown keys, and values of the wrong kind for the keys that people commonly edit."""
    for key, value in settings.items():
        name = repr(f"{section}.{key}" if section else key)
        if key not in known:
            nearest = get_close_matches(str(key), known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            if not section:
                hint += " Options for Dask's cluster class go under 'options'."
            raise ValueError(f"unknown key {name}.{hint}")
        if rule := own_rules.get(key, _RULES.get(key)):
            _check_value(name, value, rule)


Rule = tuple[str, Callable[[Any], object]]  # What a value must be, and a test that may also raise.


def _check_value(name: str, value: Any, rule: Rule) -> None:
    wanted, test = rule
    try:
        is_valid = test(value)
    except (ValueError, TypeError, LookupError):
        is_valid = False
    if not is_valid:
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


_COUNT: Rule = ("a whole number, 1 or more", lambda value: type(value) is int and value > 0)
_DURATION: Rule = ("a duration such as '10 minutes'", lambda value: (parse_timedelta(value) or 0) > 0)
SWITCH: Rule = ("true or false", lambda value: isinstance(value, bool))
_MAPPING: Rule = ("a mapping of keys to values", lambda value: isinstance(value, dict))
_LINES: Rule = ("a list of strings", _is_list_of_text)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(["min_workers", "n_workers", "cores", "processes", "threads_per_worker"], _COUNT),
    **dict.fromkeys(["timeout", "death_timeout", "idle_timeout"], _DURATION),
    **dict.fromkeys(["options", "scheduler_options", "worker_options", "connect_options"], _MAPPING),
    **dict.fromkeys(["job_script_prologue", "job_extra_directives", "worker_extra_args"], _LINES),
    "nthreads": _COUNT,
    "type": (f"one of {', '.join(TYPES)}", lambda value: value in TYPES),
    "security": SWITCH,
    "hosts": (
        "a list of the scheduler's host and then at least one worker's",
        lambda value: _is_list_of_text(value) and len(value) > 1,
    ),
    # A bare number would be bytes.
    "memory": ("a size such as '16GB'", lambda value: isinstance(value, str) and parse_bytes(value)),
    "memory_limit": (
        "a size such as '16GB'",
        lambda value: value in ("auto", None) or parse_bytes(value) >= 0,
    ),
    # YAML reads a bare 12:00:00 as the number 43200, which SLURM would take for minutes.
    "walltime": ('a time in quotes, such as "12:00:00"', lambda value: isinstance(value, str)),
}
