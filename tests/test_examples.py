import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = {  # the arguments, and lines that must be printed
    "quick_start.py": ([], ["Best k: 4", "report.html"]),
    "raster.py": (["600"], ["middle is water", "ring is forest", "first corner is soil", "no data: -1"]),
    "raw_table.py": ([], ["50%: 2 km for 7, around 08:3", "paid by cash (80%), card (20%)", "in segment 1"]),
    "ages.py": ([], ["36.25    15.33", "45.90    18.56", "4   47.89    19.50  1095.389"]),
    "larger_than_memory.py": (["6"], ["within 150MB", "Wrote 3,000,000 labels"]),
    "curation.py": ([], ["Removed 1,000 near-duplicates", "and at most 10 of each"]),
    "texts.py": ([], ["checkmate", "joins those on butter, crust, dough, flour, loaf, oven, yeast"]),
    "embeddings.py": ([], ["astronomy", "baking", "chess", "gardening", "sailing"]),
}

# An interrupt from Jupyter reaches the kernel as SIGINT.
INTERRUPTED_FIT = """
import os, signal, time
def interrupt(event):
    time.sleep(0.7)
    os.kill(os.getpid(), signal.SIGINT)
try:
    daskkm.KMeans(9, init="random", callback=interrupt).fit(trips)
except KeyboardInterrupt:
    print("interrupted, then fitted", daskkm.KMeans(5).fit(trips).cluster_sizes_.sum())
"""


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_script(name, tmp_path, monkeypatch, capsys):
    arguments, expected = SCRIPTS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert [text for text in expected if text not in printed] == []


class Recorder(NotebookClient):
    """Also keeps the frames of a live display, which the finished notebook no longer shows."""

    frames = ""

    def process_message(self, message, cell, cell_index):
        if message["msg_type"] == "update_display_data":
            self.frames += message["content"]["data"].get("text/html", "")
        return super().process_message(message, cell, cell_index)


def test_notebook(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(EXAMPLES / "cluster.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.insert(-1, nbformat.v4.new_code_cell(INTERRUPTED_FIT))
    runner = Recorder(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})
    runner.execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    for title in ("Dataset of 800,000 rows", "Best k: 5", "5 clusters of 800,000 rows"):
        assert title in pages
    assert "5 clusters on 800,000 rows" in pages and "Has its unit changed?" in pages
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert "<progress" in runner.frames and "<progress" not in pages
    assert "interrupted, then fitted 800000" in "".join(output.get("text", "") for output in outputs)
