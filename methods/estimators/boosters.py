"""The columns that LightGBM and XGBoost were given as categories. A CSV file marks none."""

import re
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype


def with_categories(estimator: Any, table: pd.DataFrame) -> pd.DataFrame:
    booster = getattr(estimator, "best_estimator_", estimator)
    names = []
    if hasattr(booster, "get_booster"):
        names = _of_xgboost(booster.get_booster(), table)
    elif hasattr(booster, "booster_"):
        names = _of_lightgbm(booster.booster_, table)
    return table.astype(dict.fromkeys(names, "category"))


def _of_lightgbm(booster: Any, table: pd.DataFrame) -> list[str]:
    """It lists the categories of such columns, in their order, and recodes a frame itself."""
    count = len(booster.pandas_categorical or ())
    listed = re.search(r"\[categorical_feature: (.*)\]", booster.model_to_string(num_iteration=1))
    declared = set(re.findall(r"\d+", listed[1] if listed else ""))
    words = [name for name in table if not is_numeric_dtype(table[name])]
    both = [name for place, name in enumerate(table) if name in words or str(place) in declared]
    for found in (words, both):
        if len(found) == count:
            return list(map(str, found))
    raise ValueError(
        f"it was fitted with {count} columns of pandas categories, and the table has {len(words)} "
        "that are not numbers. Save the table as Parquet, with the types that it was fitted on."
    )


def _of_xgboost(booster: Any, table: pd.DataFrame) -> list[str]:
    """Since version 3.1, it lists the categories, and recodes a frame itself."""
    kinds = zip(booster.feature_names or (), booster.feature_types or (), strict=False)
    names = [name for name, kind in kinds if kind == "c"]
    listed = hasattr(booster, "get_categories") and not booster.get_categories().empty()
    for name in names:
        if not (listed or isinstance(table[name].dtype, pd.CategoricalDtype)):
            raise ValueError(
                f"it knows the categories of '{name}' only by position. Fit it with XGBoost 3.1 or "
                "later, or save the table as Parquet, with the categories that it was fitted on."
            )
    return names
