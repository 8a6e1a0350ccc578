"""What the command line prints."""

from typing import Any

from daskkm.fitting.selection import Choice
from daskkm.model import Model


def model_json(model: Model) -> dict[str, Any]:
    return {
        "n_rows": model.n_rows,
        "features": model.feature_names,
        "centers": model.centers.tolist(),
        "sizes": model.sizes.tolist(),
        "inertia": model.inertia,
        "n_iter": len(model.history),
        "converged": model.converged,
        "n_passes": model.n_passes,
        "n_missing": model.n_missing,
        "n_outliers": model.n_outliers,
        "seed": model.seed,
    }


def choice_json(choice: Choice) -> dict[str, Any]:
    scores = [score._asdict() for score in choice.scores]
    return {
        "best_k": choice.best_k,
        "criterion": choice.criterion,
        "scores": scores,
        "notes": choice.notes,
    } | model_json(choice.model)


def show_model(model: Model) -> None:
    print(model_json(model))


def show_choice(choice: Choice) -> None:
    print(choice_json(choice))
