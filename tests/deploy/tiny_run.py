"""Turns the CPU example into an endless run of a tiny model, which lies on the data volume."""

_CHANGES = [
    "--set=config.model=/data/model,config.steps=100000,config.max_lag=1,config.dtype=float32",
    "--set=config.prompts_per_step=4,config.group_size=4,config.sampling.max_tokens=8,config.checkpoint.every=1000",
    "--set=storage.data.claim=data",
    *(f"--set={name}.resources.requests.cpu=1" for name in ("learner", "rollout", "reward")),
]


def values(given):
    """The arguments of `Rendered` that follow the example's name."""
    return given, *_CHANGES


def sources(folder, save_model):
    """The folder of each claim."""
    save_model(folder / "data/model")
    (folder / "runs").mkdir()
    return {"data": folder / "data", "paceline-t-runs": folder / "runs"}
