"""Raw tables: each encoding against scikit-learn's, and the same bits from every kind of input."""

import json
import pickle
from datetime import UTC, date, datetime, time, timedelta

import dask
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import peak_growth, rows_of, write
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, impute, preprocessing
from sklearn.base import clone

import daskkm
from daskkm import KMeans
from daskkm.cli.app import run
from daskkm.io.columns.schema import Feature
from daskkm.io.opening import open_source
from daskkm.solvers import categories, quantiles

FEATURES = {"fare": "log", "km": "number", "payment": "category", "pickup": ["hour", "weekday", "month"]}
OPTIONS = {"features": FEATURES, "feature_weights": {"fare": 2}, "missing": "impute", "random_state": 0}


def trips(n_rows=1500):
    rng = np.random.default_rng(0)
    far = rng.random(n_rows) < 0.3
    seconds = rng.integers(0, 365, n_rows) * 86_400 + rng.normal(np.where(far, 3, 13) * 3600, 3000).astype(
        int
    )
    frame = pd.DataFrame(
        {
            "trip_id": [f"t{i}" for i in range(n_rows)],
            "fare": np.exp(rng.normal(2 + 2 * far, 0.3)) * rng.choice([1, -1], n_rows, p=[0.99, 0.01]),
            "km": rng.poisson(3 + 20 * far).astype(float),
            "payment": np.where(far, "card", rng.choice(["cash", "card", "app"], n_rows, p=[0.7, 0.1, 0.2])),
            "pickup": pd.to_datetime(1.7e9 // 86_400 * 86_400 + seconds, unit="s", utc=True).tz_convert(
                "Europe/Oslo"
            ),
        }
    )
    return frame.assign(**{name: frame[name].mask(rng.random(n_rows) < 0.03) for name in FEATURES})


TRIPS = trips()


@pytest.fixture(scope="module")
def model():
    return KMeans(2, scale="standard", **OPTIONS).fit(TRIPS)


def encoded_by_sklearn(frame, scaler, names):
    """The rows before scaling and after it, with their columns in this order."""
    clock, columns = (
        frame.pickup.dt,
        {"log(fare)": np.sign(frame.fare) * np.log1p(abs(frame.fare)), "km": frame.km},
    )
    hours = clock.hour + clock.minute / 60 + clock.second / 3600
    for kind, turns in {
        "hour": hours / 24,
        "weekday": clock.day_of_week / 7,
        "month": (clock.month - 1) / 12,
    }.items():
        columns |= {f"{f.__name__}({kind}(pickup))": f(2 * np.pi * turns) for f in (np.sin, np.cos)}
    rows = (
        impute.SimpleImputer(strategy="median")
        .set_output(transform="pandas")
        .fit_transform(pd.DataFrame(columns))
    )
    encoder = preprocessing.OneHotEncoder(sparse_output=False, feature_name_combiner="{}={}".format)
    one_hot = encoder.set_output(transform="pandas").fit_transform(frame[["payment"]].fillna("(null)"))
    rows = rows.join(one_hot).assign(**{"payment=(other)": 0.0})
    assert set(rows) == set(names)
    scaled = rows.copy()
    scaled[["log(fare)", "km"]] = scaler.fit_transform(rows[["log(fare)", "km"]].to_numpy()) * [2, 1]
    return rows[names].to_numpy(), scaled[names].to_numpy()


@pytest.mark.parametrize(
    ("scale", "scaler"),
    [
        (None, preprocessing.FunctionTransformer()),
        ("standard", preprocessing.StandardScaler()),
        ("robust", preprocessing.RobustScaler()),
    ],
)
def test_a_fit_is_that_of_the_columns_that_scikit_learn_encodes(scale, scaler):
    first = TRIPS.dropna().index[:4]
    model = KMeans(4, scale=scale, init=TRIPS.loc[first], tol=0, **OPTIONS).fit(TRIPS)
    rows, scaled = encoded_by_sklearn(TRIPS, scaler, list(model.encoded_names_))
    peer = cluster.KMeans(4, init=scaled[first], tol=0).fit(scaled)
    assert_array_equal(model.labels_, peer.labels_)
    assert_allclose(
        model.cluster_centers_, [rows[peer.labels_ == j].mean(axis=0) for j in range(4)], atol=1e-10
    )
    assert_allclose(model.transform(TRIPS), peer.transform(scaled), atol=1e-6)
    assert_allclose([model.inertia_, -model.score(TRIPS)], peer.inertia_)
    assert model.n_imputed_ == TRIPS[["fare", "km", "pickup"]].isna().any(axis=1).sum()
    by_array = KMeans(4, scale=scale, init=rows[first], tol=0, **OPTIONS).fit(TRIPS)
    assert_array_equal(by_array.labels_, model.labels_)


def inputs(frame, folder):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for i, part in enumerate([table[:700], table[700:]]):
        write(folder / f"{i}.parquet", part, row_group_size=300, use_dictionary=not i)
    return [
        folder,
        table,
        pl.from_arrow(table),
        pl.from_arrow(table).lazy(),
        frame.astype({"payment": object, "km": "Int16"}),
        frame.astype({"payment": "category", "pickup": "datetime64[ns, Europe/Oslo]"}),
        dd.from_pandas(frame, npartitions=3),
        dd.from_pandas(frame.astype({"payment": "category"}), npartitions=2),
    ]


@pytest.mark.parametrize("features", [FEATURES, ["km", "payment"]])
def test_the_same_bits_from_any_input(tmp_path, monkeypatch, features):
    monkeypatch.setattr(quantiles, "_sample_size", lambda n_columns: 200)
    model = KMeans(3, features=features, scale="robust", missing="impute", outliers="exclude", random_state=0)
    expected, labels = oracle.bits(model.fit(TRIPS)), model.labels_
    for data in inputs(TRIPS, tmp_path):
        assert oracle.bits(model.fit(data)) == expected
        assert_array_equal(dask.compute(model.labels_)[0], labels)


def test_csv_gives_the_same_bits_and_no_category_of_a_bad_cell(tmp_path):
    frame, path = TRIPS.assign(pickup=TRIPS.pickup.dt.tz_localize(None)), tmp_path / "trips.csv"
    frame.to_csv(path, index=False)
    assert oracle.bits(KMeans(3, **OPTIONS).fit(path)) == oracle.bits(KMeans(3, **OPTIONS).fit(frame))
    path.write_text("zip,x\n" + "01,1\n02,2\n" * 5 + "03,3o\n")
    assert list(KMeans(2, features={"zip": "category"}).fit(path).encoded_names_[:2]) == ["zip=01", "zip=02"]
    with pytest.raises(ValueError, match="column 'x' holds '3o'"):
        KMeans(2, features=["x"]).fit(path)


def test_the_same_bits_on_workers(tmp_path, model, client):
    for data in [*inputs(TRIPS, tmp_path)[::6], TRIPS]:
        assert oracle.bits(clone(model).fit(data)) == oracle.bits(model)


def test_a_dask_graph_is_evaluated_once_more_only_for_categories():
    evaluated = []

    def noted(part):
        evaluated.append(part.index[0])
        return part

    frame = dd.from_pandas(TRIPS, npartitions=3).map_partitions(noted, meta=dd.from_pandas(TRIPS, 1)._meta)
    KMeans(2, features={"km": "log"}, scale="robust", missing="impute").fit(frame)
    assert len(evaluated) == 3
    KMeans(2, scale="robust", **OPTIONS).fit(frame)
    assert len(evaluated) == 3 + 6


def test_weights_are_repeated_rows():
    counts = np.random.default_rng(1).integers(0, 4, len(TRIPS))
    frame = TRIPS.assign(payment=TRIPS.payment.mask(counts == 0, "unseen"), w=counts)
    start = frame[counts > 0].dropna()[:3]
    model = KMeans(3, scale="standard", init=start, tol=0, **OPTIONS)
    weighted, repeated = (
        clone(model).fit(frame, sample_weight="w"),
        model.fit(frame.loc[frame.index.repeat(counts)]),
    )
    assert set(weighted.encoded_names_) == set(repeated.encoded_names_)
    assert_allclose(weighted.transform(frame), repeated.transform(frame))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([datetime(1970, 1, 2, 0, 0, 1, 500_000), None], "number", [[86_401.5], [np.nan]]),
        ([date(1969, 12, 31)], "number", [[-86_400]]),
        ([timedelta(seconds=-3)], "log", [[-np.log(4)]]),
        ([[0, -3], None], "log", [[0, -np.log(4)], [np.nan] * 2]),
        ([time(6), time(18), None], "hour", [[1, 0], [-1, 0], [np.nan] * 2]),
        ([datetime(1960, 1, 1, 12, tzinfo=UTC)], "hour", [[0, -1]]),
        (pa.array([0], pa.timestamp("ms", "-06:00")), "hour", [[-1, 0]]),
        ([0, 6, 24, None], "hour", [[0, 1], [1, 0], [0, 1], [np.nan] * 2]),
        ([date(1969, 12, 29), date(2027, 1, 4)], "weekday", [[0, 1], [0, 1]]),
        ([1, 4], "month", [[0, 1], [1, 0]]),
    ],
)
def test_times_and_vectors(values, kind, expected):
    assert_allclose(rows_of(open_source(pa.table({"t": values}), features=[Feature("t", kind)])), expected)


def test_categories_are_the_commonest_values_and_all_others():
    values = [f"v{i:03}" for i in range(300) for _ in range(2 + (i >= 100))] + [None] * 4
    model = KMeans(1).fit(pd.DataFrame({"c": values}))
    kept = [f"c=v{i:03}" for i in [*range(100, 300), *range(55)]]
    assert list(model.encoded_names_) == ["c=(null)", *kept, "c=(other)"]
    assert model.cluster_centers_[0, -1] == 90 / len(values)
    rare, unseen, common = model.transform(pd.DataFrame({"c": ["v099", "new", "v100"]}))[:, 0]
    assert rare == unseen != common


def test_a_category_is_the_same_in_any_type():
    model = KMeans(3, features={"c": "category"}).fit(pa.table({"c": [1, 1, 1, 2, 2, None]}))
    for values in (
        [2.0, np.nan, 1.0],
        ["2", None, "1"],
        pa.array([2, None, 1], pa.int8()).dictionary_encode(),
    ):
        assert model.predict(pa.table({"c": values})).tolist() == [1, 2, 0]


def test_more_values_than_are_counted_give_the_same_categories_in_any_chunks(monkeypatch):
    monkeypatch.setattr(categories, "_MOST_COUNTED", 50)
    frame = pd.DataFrame({"c": np.random.default_rng(0).zipf(1.3, 5000).astype(str)})
    counts = frame.c.value_counts()
    for data in (
        frame,
        dd.from_pandas(frame, npartitions=7),
        dd.from_pandas(frame.sort_values("c"), 3, sort=False),
    ):
        names = KMeans(2).fit(data).encoded_names_
        assert set(names[:-1]) == {f"c={value}" for value in counts.index[counts > 100]}


def test_a_column_that_the_sample_misses_still_has_its_median(monkeypatch):
    monkeypatch.setattr(quantiles, "_sample_size", lambda n_columns: 100)
    rows = np.full((5000, 2), [0, np.nan], np.float32)
    rows[[7, 900, 4000], 1] = [1, 5, 100]
    before = rows.copy()
    assert_allclose(KMeans(1, missing="impute").fit(rows).cluster_centers_, [[0, 5 + 91 / 5000]])
    assert_array_equal(rows, before)


def test_a_column_that_is_mostly_one_value_is_scaled_by_its_deviation():
    values = np.r_[np.zeros(90), np.arange(10) * 1e6][:, None]
    assert KMeans(1, scale="robust").fit(values).inertia_ == pytest.approx(100)


def test_only_measures_are_fenced():
    frame = pd.DataFrame({"x": np.r_[np.arange(2999.0), 1e9], "c": ["rare"] * 35 + ["a"] * 2965})
    frame["h"] = np.r_[15, np.linspace(3, 3.1, 2999)]
    model = KMeans(2, features={"x": None, "c": None, "h": "hour"}, outliers="exclude")
    assert model.fit(frame).n_outliers_ == 1


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"features": ["trip_id", "km"]}, TRIPS, "'trip_id' is nearly all distinct"),
        ({}, TRIPS[["trip_id", "km"]], "named like one: 'trip_id'"),
        ({}, pd.DataFrame({"note": ["long " * 60] * 20}), "'note' is nearly all distinct"),
        ({}, TRIPS[["pickup"]], 'features={"pickup": "hour"}'),
        ({"features": {"payment": "log"}}, TRIPS, "'payment' of the frame is .*string.*'log' takes numbers"),
        ({"features": {"km": "hour"}}, TRIPS, r"In row \d+, column 'km' holds 2\d"),
        ({"features": {"km": "sqrt"}}, TRIPS, "'km' the kind 'sqrt'"),
        ({"features": {"km": ["log", "log"]}}, TRIPS, "'km' is named twice"),
        ({"features": "km"}, TRIPS, "features must give columns"),
        ({"features": ["kms"]}, TRIPS, "Did you mean 'km'"),
        ({"features": {"fare": "log"}}, TRIPS, r"log\(fare\).* is null.*impute"),
        ({"features": ["x0"]}, np.eye(3), "no named columns"),
        ({"features": ["km"], "feature_weights": {"fare": 2}}, TRIPS, "'fare', which is not a feature"),
        ({"feature_weights": {"x0": 0}}, np.eye(3), "'x0' the weight 0"),
        ({"feature_weights": {"x0": 2}, "metric": "cosine"}, np.eye(3), "cosine.*feature_weights"),
        ({"features": ["km", "payment"], "metric": "cosine"}, TRIPS, "cosine.*features.*'payment'"),
        ({"missing": "impute"}, TRIPS[["km"]].assign(gone=np.nan), "'gone' has no value at all"),
    ],
)
def test_refusals_name_the_cause(options, data, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **options).fit(data)


def test_later_input_must_suit_the_model(tmp_path, model):
    with pytest.raises(ValueError, match="must be a table"):
        model.predict(model.cluster_centers_)
    with pytest.raises(ValueError, match="'km' holds timestamps, but the model was fitted on single numbers"):
        model.predict(TRIPS.assign(km=TRIPS.pickup))
    with pytest.raises(ValueError, match="no column 'km', which the model was fitted on"):
        model.predict(TRIPS.drop(columns="km"))
    with pytest.raises(ValueError, match="no medians"):
        KMeans(2).fit(TRIPS[["km"]].dropna()).set_params(missing="impute").predict(TRIPS)
    with pytest.raises(ValueError, match=r"columns.*features.*'fare'"):
        KMeans(2, features=["km"]).fit(
            daskkm.read_parquet(write(tmp_path / "a.parquet", TRIPS), ["km", "fare"])
        )


def test_saved_pickled_and_cloned(tmp_path, model):
    model.save(tmp_path / "model.parquet")
    assert (
        json.loads(pq.read_schema(tmp_path / "model.parquet").metadata[b"daskkm.model"])["format_version"]
        == 2
    )
    for other in (daskkm.load(tmp_path / "model.parquet"), pickle.loads(pickle.dumps(model))):
        assert other.get_params() == model.get_params() and other.summary() == model.summary()
        assert_array_equal(other.transform(TRIPS.iloc[:, ::-1]), model.transform(TRIPS))
        assert (list(other.feature_names_in_), other.n_features_in_) == (list(FEATURES), 4)


@pytest.mark.parametrize("from_file", [True, False])
def test_a_checkpoint_resumes_with_the_same_features_only(tmp_path, from_file):
    def interrupt(event):
        raise KeyboardInterrupt

    data = write(tmp_path / "a.parquet", TRIPS) if from_file else TRIPS
    model = KMeans(5, scale="robust", init="random", **OPTIONS)
    expected = oracle.bits(model.fit(data))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "state", callback=interrupt).fit(data)
    assert oracle.bits(model.set_params(callback=None).fit(data)) == expected
    for change in ({"feature_weights": None}, {"features": FEATURES | {"km": "category"}}):
        with pytest.raises(ValueError, match="Cannot resume"):
            clone(model).set_params(**change).fit(data)


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_wide_encodings_stay_within_the_limit_with_the_same_bits(tmp_path, missing):
    rng, n_rows = np.random.default_rng(0), 60_000  # 120 MB encoded
    x = pa.array(rng.standard_cauchy(n_rows), mask=rng.random(n_rows) < 0.1)
    table = pa.table({"c": rng.integers(0, 250, n_rows).astype(str), "x": x, "w": rng.random(n_rows)})
    model = KMeans(
        4, features=["c", "x"], scale="standard", missing=missing, outliers="exclude", random_state=0
    )
    expected, path = oracle.bits(model.fit(table, sample_weight="w")), write(tmp_path / "a.parquet", table)
    assert peak_growth(lambda: model.set_params(memory_limit="100MB").fit(path, sample_weight="w")) < 100e6
    assert oracle.bits(model) == expected


def test_tables_speak_in_the_users_columns(tmp_path, model):
    near, far = model.summary().to_pylist()
    rows = TRIPS[model.labels_ == 1]
    assert far["fare"] == pytest.approx(np.expm1(model.cluster_centers_[1, 0])) and 40 < far["fare"] < 60
    assert far["payment"].startswith(f"card ({(rows.payment == 'card').mean():.0%})")
    assert far["pickup (hour)"][:2] == "04" and near["pickup (weekday)"] == "any weekday"
    assert "pickup around 04:" in far["traits"] and "km +" in far["traits"]
    found = model.exemplars(TRIPS, 2, keep=["trip_id"]).to_pandas()
    pd.testing.assert_frame_equal(found[TRIPS.columns], TRIPS.loc[found.source_row].reset_index(drop=True))
    model.write_labels(TRIPS, tmp_path / "labels", keep=["payment"])
    labels = pd.read_parquet(tmp_path / "labels")
    assert labels.payment.equals(TRIPS.payment) and (labels.cluster == model.labels_).all()
    model.report(tmp_path / "report.html", TRIPS)
    assert far["payment"] in (page := (tmp_path / "report.html").read_text()) and "sin(" not in page


def test_one_feature_is_shown_in_its_units():
    days = [datetime(2027, 1, day, tzinfo=UTC) for day in (1, 2, 3, 20, 22)]
    model = KMeans(2, features={"t": "number"}).fit(pa.table({"t": days}))
    assert model.summary()["t"].to_pylist() == [days[1], days[3] + timedelta(1)]
    model = KMeans(2, features={"x": "log"}).fit(frame := pd.DataFrame({"x": [0, 0, 9999]}))
    assert model.breaks_ == pytest.approx([99])
    axes = model.plot(frame)
    assert axes.get_xlabel() == "x" and axes.xaxis.get_major_formatter()(np.log(100), 0) == "99"


def test_select_k_takes_features(model):
    selection = daskkm.select_k(TRIPS, range(2, 5), scale="standard", **OPTIONS)
    assert selection.best_k == 2
    assert_array_equal(selection.model.labels_, model.labels_)


def test_from_inspect_to_labels_on_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "trips.parquet", TRIPS.assign(fare=TRIPS.fare.abs() ** 3, same=1))
    assert run(["inspect", "trips.parquet"]) == 0
    options, arguments = capsys.readouterr().out.splitlines()[-2:]
    assert options == (
        "--feature fare=log --feature km=number --feature payment=category --feature pickup=hour,weekday "
        "--scale standard --missing impute"
    )
    options = [*options.split(), "--feature-weight", "km=2", "--seed", "0", "--json"]
    expected = eval(f"KMeans(2, {arguments}, feature_weights={{'km': 2}}, random_state=0)").fit(
        "trips.parquet"
    )
    for command in (["select-k", "-k", "2:3"], ["fit", "-k", "2", "-o", "model.parquet"]):
        assert run([*command, "trips.parquet", *options]) == 0
        facts = json.loads(capsys.readouterr().out)
        assert_allclose(facts["centers"], expected.cluster_centers_)
    assert facts["decoded"][1]["payment"]["card"] > 0.9 and facts["decoded"][1]["pickup (hour)"][:2] == "04"
    assert run(["predict", "model.parquet", "trips.parquet", "-o", "labels"]) == 0
    assert_array_equal(pq.read_table("labels")["cluster"], expected.labels_)
