"""Draws time against inertia from the last embeddings suites: python -m benchmarks.chart OUT.png"""

import json
import sys

from matplotlib.figure import Figure

from benchmarks.data import FOLDER

MARKERS = {"scikit-learn": "s", "faiss": "^", "rabitqlib": "D", "superkmeans": "v"}


def main(path: str) -> None:
    jobs = json.loads((FOLDER / "embeddings.json").read_text())
    figure = Figure(figsize=(12, 2.9 * -(-len(jobs) // 3)), layout="constrained")
    for number, (title, results) in enumerate(jobs.items(), 1):
        axes = figure.add_subplot(-(-len(jobs) // 3), 3, number, xscale="log", title=title)
        points = {
            name: (seconds, 100 * (inertia / results["daskkm"][1] - 1))
            for name, (seconds, inertia) in results.items()
        }
        ours = [point for name, point in points.items() if name.startswith("daskkm")]
        axes.plot(*zip(*ours, strict=True), "o-", color="C0", label="daskkm, by tol")
        for colour, (name, marker) in enumerate(MARKERS.items(), 1):
            if name in points:
                axes.plot(*points[name], marker, color=f"C{colour}", label=name)
        axes.set(xlabel="seconds", ylabel="% above daskkm's default")
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
