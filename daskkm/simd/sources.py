"""A digest of all the source that a kernel can reach.

Numba notices edits to a kernel's own file only, but a kernel has the code and constants of all that it uses.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^\s*(?:import (daskkm[\w.]*)|from (daskkm[\w.]*) import (\([^)]*|.*))", re.MULTILINE)


def digest_of(path: Path) -> str:
    """Of a file, and of every module of this package that it imports, directly or not."""
    reached, waiting = {path}, [path]
    while waiting:
        fresh = _read(waiting.pop())[1] - reached
        reached |= fresh
        waiting += fresh
    return hashlib.sha256(b"".join(sorted(_read(file)[0] for file in reached))).hexdigest()[:12]


@cache
def _read(path: Path) -> tuple[bytes, set[Path]]:
    """A file's own digest, and the files that it imports. Parsing them would slow every start."""
    text = path.read_text(encoding="utf-8")
    modules = set()
    for plain, package, names in _IMPORT.findall(text):
        modules |= {plain or package, *(f"{package}.{name}" for name in re.findall(r"\b[a-z_]\w*", names))}
    stems = (_ROOT.joinpath(*module.split(".")) for module in modules)
    files = {file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")}
    return hashlib.sha256(text.encode()).digest(), set(filter(Path.is_file, files))
