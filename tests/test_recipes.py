import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"
PRINTED = [
    r"best +0\.\d+ .* app \(\d+%\)",
    r"False\n'spend' has shifted\..* Has its unit changed\?",
]


def test_the_recipes_run_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        exec(compile(block, str(PAGE), "exec"), namespace)
    printed = capsys.readouterr().out
    assert [pattern for pattern in PRINTED if not re.search(pattern, printed)] == []
    assert "Customer segments" in (tmp_path / "segments.html").read_text("utf-8")
