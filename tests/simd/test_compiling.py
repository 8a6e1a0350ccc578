"""The kernels' cache on disk, and the private parts of Numba that kernels rest on."""

import errno
import gc
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

SCRIPT = """
import sys, numpy as np
from daskkm.backends.exact import statistics
from daskkm.simd import cache, vectors
save = cache._Files.save
def save_with_the_others(*arguments):
    print(flush=True), sys.stdin.readline(), save(*arguments)
cache._Files.save = save_with_the_others
rows = np.arange(4096, dtype=sys.argv[1]).reshape(-1, 16)
print(vectors.LANES, statistics.column_ranges(rows)[:2].sum(), len(statistics._widen.stats.cache_hits))
"""


def test_numbas_private_parts_still_work():
    try:
        from daskkm.simd.access import load
        from daskkm.simd.jit import kernel
        from daskkm.simd.loops import strides
        from daskkm.simd.vectors import total

        @kernel
        def add_up(values):
            result = 0.0
            for first in strides(0, len(values), 8):
                result += total(load(values, first, 8) * 2.0)
            return result

        result = add_up(np.arange(16.0))
    except Exception as error:
        pytest.fail(f"Numba {numba.__version__} has changed a private part that daskkm/simd/ uses: {error}")
    assert result == 240


def test_processes_that_fill_one_cache_at_once_keep_their_own_code(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    kinds = [("f4", {}), ("f8", {}), ("f4", plain)]

    def run_together():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        shared = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        started = [
            subprocess.Popen([sys.executable, "-c", SCRIPT, t], env=shared | cpu, **pipes) for t, cpu in kinds
        ]
        firsts = [process.stdout.readline() for process in started]  # Each has now compiled, or loaded.
        return [
            (first + process.communicate("\n")[0]).split()
            for first, process in zip(firsts, started, strict=True)
        ]

    cold, warm = run_together(), run_together()
    assert len(list(tmp_path.rglob("*_widen*.nbc"))) == len(kinds)
    assert [answer[1:] for answer in cold] == [["65520.0", "0"]] * 3
    assert warm == [[lanes, "65520.0", "1"] for lanes, _, _ in cold]


def test_a_full_cache_costs_only_time(monkeypatch):
    from daskkm.simd import cache, jit

    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache._Files, "_save_data", fill_the_disk)
    assert jit.kernel(lambda x: x + 1)(1) == 2


def test_an_edit_renews_the_kernels_that_can_reach_it_and_no_others(tmp_path, monkeypatch):
    from daskkm.simd import sources

    texts = {
        "kernel": "from daskkm.helpers import (\n    first,\n)\nfrom daskkm import other, tables\n",
        "helpers": "def first():\n    import daskkm.constants\n",
        "constants": "import daskkm.kernel\n",
        "tables": "",
        "unrelated": "from daskkm.kernel import run\n",
    }
    monkeypatch.setattr(sources, "_ROOT", tmp_path)
    (tmp_path / "daskkm").mkdir()

    def digest_with_edit(edited):
        for name, text in texts.items():
            (tmp_path / "daskkm" / f"{name}.py").write_text(text + "LIMIT = 2\n" * (name == edited))
        sources._read.cache_clear()
        return sources.digest_of(tmp_path / "daskkm" / "kernel.py")

    renewing = [name for name in texts if digest_with_edit(name) != digest_with_edit(None)]
    assert renewing == ["kernel", "helpers", "constants", "tables"]


def test_kernels_compiled_for_a_family_serve_its_members(tmp_path, monkeypatch):
    from daskkm.backends.exact import statistics
    from daskkm.simd import cpu, families

    kin = [family for family in cpu.FAMILIES.values() if cpu.HOST.can_run_code_for(family)]
    if not kin:
        pytest.skip("this CPU belongs to no family")
    statistics.column_ranges(np.ones((4, 16), "f4"))
    monkeypatch.setattr(families, "KERNELS", [statistics._widen])
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    families.compile_for(kin[0])
    answer = subprocess.run([sys.executable, "-c", SCRIPT, "f4"], input="\n", capture_output=True, text=True)
    assert answer.stdout.split()[1:] == ["65520.0", "1"]


def test_a_family_has_the_features_and_the_vectors_of_its_members(monkeypatch):
    from daskkm.simd import cpu

    monkeypatch.setattr(cpu, "IS_ARM", False)
    family = cpu.Cpu("family", "+avx2,+fma")
    members = ["+avx2,+fma,-avx512bw,+sha", "+avx2,-fma", "+avx2,+fma,+avx512bw", "+avx2,+fma,+avxvnni"]
    can_run = [cpu.Cpu("member", features).can_run_code_for(family) for features in members]
    assert can_run == [True, False, False, False]


@pytest.mark.parametrize(("progress", "n_lines"), [(True, 1), (False, 0)])
def test_compiling_is_announced_once(capsys, progress, n_lines):
    from daskkm.simd.jit import kernel
    from daskkm.views.progress import watching

    scope = {}
    exec("def double(x): return 2 * x", scope)  # With no source file, it is never cached.
    with watching(progress, print):
        double = kernel(scope["double"])
        assert (double(1), double(1.5)) == (2, 3)
    assert capsys.readouterr().err.count("Compiling kernels") == n_lines
    assert gc.isenabled()
