"""Real shifts between parts of public data sets in HARNESS_DATA_DIR, as numbers and labels."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from harness.data.dataset import in_data_dir

MOST = 8000  # rows of a target, and half those of a source

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Shift:
    family: str
    name: str
    source: Rows
    target: Rows


def shifts() -> Iterator[Shift]:
    for family in (census, adult, heart, hospital, bikes, reviews, digits):
        for name, source, target in family():
            yield Shift(family.__name__, name, _some(source, 2 * MOST), _some(target, MOST))


Pairs = Iterator[tuple[str, Rows, Rows]]


def census() -> Pairs:
    """2015 against each later year, and against parts of the population in those years."""
    before, after, labels = (
        pd.read_parquet(_file(f"acs_employment/{name}.parquet"))
        for name in ("reference", "analysis", "analysis_target")
    )
    rows = pd.concat([before, after.merge(labels, on="id")], ignore_index=True)
    old = rows["year"] == 2015
    parts = {str(year): rows["year"] == year for year in (2016, 2017, 2018)}
    parts |= {"aged 16 to 25": rows["AGEP"].between(16, 25), "over 60": rows["AGEP"] > 60}
    parts |= {name: rows[name].astype(int) != 1 for name in ("SEX", "RAC1P", "NATIVITY", "MIG")}
    inputs = rows.drop(columns=["id", "year", "employed", "prediction", "predicted_probability"])
    inputs["SCHL"] = inputs["SCHL"].astype(float)
    masks = {name: (old, ~old & part) for name, part in parts.items()}
    yield from _between(inputs, rows["employed"], masks)


def adult() -> Pairs:
    rows = pd.read_csv(_file("adult/adult.data"), header=None, skipinitialspace=True)
    parts = {"sex": rows[9] == "Male", "race": rows[8] == "White", "age": rows[0] < 40}
    parts |= {"country": rows[13] == "United-States", "employer": rows[1] == "Private"}
    parts |= {"schooling": rows[4] <= 10, "hours": rows[12] <= 40}
    for name, part in parts.items():
        column = {"sex": [9], "race": [8], "country": [13], "employer": [1]}.get(name, [])
        inputs = rows.drop(columns=[2, 3, 14, *column])
        yield from _between(inputs, rows[14] == ">50K", {name: (part, ~part)})


def heart() -> Pairs:
    files = [
        "processed.cleveland",
        "processed.va",
        "processed.switzerland",
        "reprocessed.hungarian",
    ]
    options = {"header": None, "sep": r"[,\s]+", "engine": "python", "na_values": ["?", "-9"]}
    rows = pd.concat({n: pd.read_csv(_file(f"heart-disease/{n}.data"), **options) for n in files})
    site = rows.index.get_level_values(0)
    masks = {name: (site != name, site == name) for name in files}
    yield from _between(rows.drop(columns=13), rows[13] > 0, masks)


def hospital() -> Pairs:
    with ZipFile(_file("diabetes130/dataset_diabetes.zip")) as archive:
        [name] = (name for name in archive.namelist() if name.endswith("/diabetic_data.csv"))
        rows = pd.read_csv(archive.open(name), low_memory=False)
    time = rows["encounter_id"].rank(pct=True)
    masks = {"later": (time < 0.5, time.between(0.5, 0.6)), "much later": (time < 0.5, time > 0.9)}
    parts = {"emergency": rows["admission_source_id"] == 7, "race": rows["race"] != "Caucasian"}
    parts |= {"over 80": rows["age"] >= "[80", "Medicare": rows["payer_code"] == "MC"}
    masks |= {name: (~part, part) for name, part in parts.items()}
    inputs = rows.filter(regex="^num|^time_in|^(gender|insulin|change|diabetesMed|A1Cresult)$")
    inputs = inputs.assign(discharge=rows["discharge_disposition_id"].clip(upper=12).astype(str))
    yield from _between(inputs, rows["readmitted"] != "NO", masks)


def bikes() -> Pairs:
    """Whether an hour is busy. Demand grew by two thirds in the second year."""
    rows = pd.read_csv(_file("bike_sharing/hour.csv"))
    masks = {f"season {s}": (rows["season"] != s, rows["season"] == s) for s in range(1, 5)}
    masks |= {"next year": (rows["yr"] == 0, rows["yr"] == 1)}
    masks |= {"odd months": (rows["mnth"] % 2 == 0, rows["mnth"] % 2 == 1)}
    inputs = rows[["hr", "weekday", "workingday", "weathersit", "temp", "hum", "windspeed"]]
    yield from _between(inputs, rows["cnt"] > rows["cnt"].median(), masks)


def reviews() -> Pairs:
    rows = pd.read_parquet(_file("fdu_mtl/reviews.parquet")).drop_duplicates("text")
    for pair in ("books", "dvd"), ("electronics", "kitchen_housewares"), ("apparel", "music"):
        for source, target in permutations(pair):
            own = rows[rows["domain"].isin(pair)]
            words = TfidfVectorizer(min_df=3, sublinear_tf=True).fit_transform(own["text"])
            inputs = pd.DataFrame(TruncatedSVD(64, random_state=0).fit_transform(words))
            masks = {f"{source} to {target}": (own["domain"] == source, own["domain"] == target)}
            yield from _between(inputs, own["label"], masks)


def digits() -> Pairs:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress(_file(f"MNIST/raw/t10k-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    def small(images: np.ndarray) -> np.ndarray:
        return np.stack([np.ravel(Image.fromarray(each).resize((8, 8))) for each in images])

    usps = np.load(_file("usps/usps.npz"))
    first, second = (
        (small(np.float32(usps[f"x_{split}"].reshape(-1, 16, 16))), usps[f"y_{split}"])
        for split in ("train", "test")
    )
    images = np.float32(read("images-idx3", 16).reshape(-1, 28, 28)[:, 4:24, 4:24] / 255)
    mnist = small(images), read("labels-idx1", 8)
    yield from [("MNIST to USPS", mnist, first), ("USPS to MNIST", first, mnist)]
    yield "USPS's two splits", first, second


def _between(inputs: pd.DataFrame, label: pd.Series, masks: dict) -> Pairs:
    x = pd.get_dummies(inputs).astype(float)
    x, y = x.fillna(x.median()).to_numpy(), label.factorize(sort=True)[0]
    for name, (source, target) in masks.items():
        source, target = np.asarray(source), np.asarray(target)
        yield name, (x[source], y[source]), (x[target], y[target])


def _some(rows: Rows, most: int) -> Rows:
    kept = np.random.default_rng(0).permutation(len(rows[1]))[:most]
    return rows[0][kept].astype(float), rows[1][kept].astype(int)


def _file(name: str) -> Path:
    return in_data_dir(Path(name))
