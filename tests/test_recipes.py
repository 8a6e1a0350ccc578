import re
from importlib.util import find_spec
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"
PRINTED = [
    r"best +0\.\d+ .* app \(\d+%\)",
    r"False\n'spend' has shifted\..* Has its unit changed\?",
    r"(9[5-9]|100)% of March's customers keep their segment, of lapsed, regular, best",
    r"best customers spend the most",
    r"2700 documents are left, and the sample has 400",
    r"The same labels: True",
]


def test_the_recipes_run_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if "import faiss" not in block or find_spec("faiss"):
            exec(compile(block, str(PAGE), "exec"), namespace)
    printed = capsys.readouterr().out
    assert [pattern for pattern in PRINTED if not re.search(pattern, printed)] == []
    assert "Customer segments" in (tmp_path / "segments.html").read_text("utf-8")
