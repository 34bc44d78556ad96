"""An environment in which the model assembles a pipeline over a table of sales, and earns credit layer by layer."""

import random
import statistics
from typing import Literal

LABELS = {"region": ["north", "south", "west"], "product": ["tea", "coffee"], "channel": ["shop", "web"]}
STATISTICS = {"sum": sum, "mean": statistics.mean, "max": max}
Label, Measure = Literal["region", "product", "channel"], Literal["units", "price"]


def sales(seed):
    draw = random.Random(seed)
    return [
        {name: draw.choice(values) for name, values in LABELS.items()}
        | {name: draw.randint(1, 99) if draw.random() > 0.2 else None for name in ("units", "price")}
        for _ in range(200)
    ]


def run(steps, rows):
    for kind, *settings in steps:
        if not isinstance(rows, list):
            raise ValueError("nothing can follow aggregate; undo it first")
        match kind, *settings:
            case "keep", column, value:
                rows = [row for row in rows if row[column] == value]
            case "drop_missing", column:
                rows = [row for row in rows if row[column] is not None]
            case "aggregate", statistic, measure, by:
                if any(row[measure] is None for row in rows):
                    raise ValueError(f"some rows have no {measure}")
                groups = sorted({row[by] for row in rows})
                rows = {key: STATISTICS[statistic](row[measure] for row in rows if row[by] == key) for key in groups}
    return rows


class Pipeline:
    def reset(self, statistic, measure, by, column, value, group_seed):
        self.wanted = [("keep", column, value), ("drop_missing", measure), ("aggregate", statistic, measure, by)]
        self.rows, self.steps, self.episode_done = sales(group_seed), [], False
        return f"\n\nThe table has {len(self.rows)} rows, such as {self.rows[0]}."

    def keep(self, column: Label, value: str) -> str:
        """Adds a step that keeps the rows in which a column has this value."""
        return self._add("keep", column, value)

    def drop_missing(self, column: Measure) -> str:
        """Adds a step that drops the rows with no value in a column."""
        return self._add("drop_missing", column)

    def aggregate(self, statistic: Literal["sum", "mean", "max"], measure: Measure, by: Label) -> str:
        """Adds the last step, which gives one number for each value of the column `by`."""
        return self._add("aggregate", statistic, measure, by)

    def undo(self) -> str:
        """Removes the newest step."""
        if not self.steps:
            raise ValueError("there is no step to undo")
        return f"removed {self.steps.pop()[0]}"

    def finalize(self) -> str:
        """Hands the pipeline in. Nothing can be changed afterwards."""
        self.episode_done = True
        return "handed in"

    def get_reward(self):
        """A layer counts only once those before it are passed in full."""
        result = run(self.steps, self.rows)
        layers = [
            (0.125, self.episode_done and bool(self.steps)),
            (0.125, isinstance(result, dict)),
            (0.375, len(set(self.wanted) & set(self.steps)) / len(self.wanted)),
            (0.375, result == run(self.wanted, self.rows)),
        ]
        reward = 0.0
        for weight, passed in layers:
            reward += weight * passed
            if passed < 1:
                break
        return reward

    def _add(self, *step):
        result = run([*self.steps, step], self.rows)  # A step that raises is not kept.
        self.steps.append(step)
        return f"{len(result)} rows are left" if isinstance(result, list) else str(result)
