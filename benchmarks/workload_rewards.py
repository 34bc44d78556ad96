"""The workloads' rewards, which both trainers call as they are."""

import re


def last_number(completions: list[list[dict[str, str]]], answer: list[int], **_: object) -> list[float]:
    found = (re.findall(r"\d+", completion[0]["content"])[-1:] for completion in completions)
    return [float(numbers == [str(right)]) for numbers, right in zip(found, answer, strict=True)]


def alternate(completions: list[object], **_: object) -> list[float]:
    """So that no group is flat. A model this small gets nearly all of GSM8K wrong, and there would be no work."""
    return [float(index % 2) for index in range(len(completions))]
