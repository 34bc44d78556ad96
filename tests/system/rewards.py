"""Reward functions for tiny random models, in TRL's form."""

import random
import time


def low_ids(completion_ids, **_):
    """Learnable in a few steps: the share of tokens from the first quarter of the vocabulary."""
    return [sum(token < 68 for token in ids) / len(ids) for ids in completion_ids]


def coin(completion_ids, **_):
    return [float(random.Random(str(ids)).random() < 0.5) for ids in completion_ids]


def paced(completion_ids, **_):
    """Keeps a run from racing ahead, and from taking every core, while a test is busy elsewhere."""
    time.sleep(0.1)
    return coin(completion_ids)


def constant(completions, **_):
    return [0.0] * len(completions)


def broken(completions, **_):
    raise ConnectionError("the grader's database is down")
