"""What `--json` prints."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

from daskkm.views.decoding import decoded
from daskkm.views.insights import Insights
from daskkm.views.notes import notes_on

if TYPE_CHECKING:
    from daskkm.model.fitted import Model
    from daskkm.solvers.choosing_k.choice import Choice


def model_json(model: Model) -> dict[str, Any]:
    insights = Insights(model)
    return {
        "n_rows": model.n_rows,
        **_centers(model),
        **({"top_terms": insights.top_terms} if insights.has_terms else {}),
        **({} if model.schema.is_plain else {"decoded": _decoded_centers(model)}),
        **({} if (breaks := model.breaks) is None else {"breaks": breaks.tolist()}),
        **({"names": list(map(model.name_of, range(len(model.centers))))} if model.names else {}),
        "sizes": model.sizes.tolist(),
        "inertia": model.inertia,
        "n_iter": len(model.history),
        "converged": model.converged,
        "n_passes": model.n_passes,
        "n_missing": model.n_missing,
        "n_outliers": model.n_outliers,
        "n_imputed": model.n_imputed,
        "seed": model.seed,
        "notes": notes_on(insights),
    }


def _centers(model: Model) -> dict[str, Any]:
    if not model.space.sparse:
        return {"features": list(model.feature_names), "centers": model.centers.tolist()}
    rows = (model.centers[j : j + 1] for j in range(len(model.centers)))
    centers = [{"indices": row.columns.tolist(), "values": row.values.tolist()} for row in rows]
    return {"n_features": model.centers.shape[1], "centers": centers}


def _decoded_centers(model: Model) -> list[dict[str, Any]]:
    columns = (part.values() for part in decoded(model.schema, model.centers))
    return [dict(zip(model.schema.titles, center, strict=True)) for center in zip(*columns, strict=True)]


def choice_json(choice: Choice) -> dict[str, Any]:
    fitted, scores = model_json(choice.model), [score._asdict() for score in choice.scores]
    chosen = {"best_k": choice.best_k, "criterion": choice.criterion, "scores": scores}
    return chosen | fitted | {"notes": choice.notes + fitted["notes"]}


def show_json(facts: dict[str, Any]) -> None:
    """Dates and decimals become text."""
    print(json.dumps(_finite(facts), default=str, allow_nan=False))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
