"""The loss. Every preset is this one function with other choices; docs/algorithms.md has the formulas."""

import torch
from torch import Tensor

from paceline.config.algorithm import AlgorithmConfig
from paceline_learner.packing import Pack

_MAX_LOG_RATIO = 20.0


def _exp(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(max=_MAX_LOG_RATIO).exp()


def objective(logprobs: Tensor, pack: Pack, algorithm: AlgorithmConfig) -> tuple[Tensor, dict[str, Tensor]]:
    """The pack's part of the mini-batch's loss, and for each token what is worth watching."""
    old = logprobs.detach() if pack.old_logprobs is None else pack.old_logprobs
    ratio = _exp(_log_ratio(logprobs - old, pack.episode_of, algorithm))
    low = 0.0 if algorithm.clip_low is None else 1 - algorithm.clip_low
    high = torch.inf if algorithm.clip_high is None else 1 + algorithm.clip_high
    bounded = ratio.clamp(low, high)
    if algorithm.surrogate == "cispo":
        clipped = bounded != ratio
        gain = bounded.detach() * pack.advantages * logprobs
    else:
        clipped = bounded * pack.advantages < ratio * pack.advantages
        gain = torch.where(clipped, bounded, ratio) * pack.advantages

    gap = old - pack.sampler_logprobs
    losses = -_correction(_exp(gap.where(pack.weights != 0, 0)), algorithm) * gain
    watched = {"policy/clip_share": clipped, "sampler/gap": gap.abs(), "sampler/log_ratio": gap}
    if pack.reference_logprobs is not None:
        watched["policy/kl"] = kl = _kl(logprobs, old, pack.reference_logprobs, algorithm)
        losses = losses + algorithm.kl_coef * kl
    return (losses * pack.weights).sum(), watched


def _log_ratio(per_token: Tensor, episode_of: Tensor, algorithm: AlgorithmConfig) -> Tensor:
    if algorithm.ratio == "token":
        return per_token
    lengths = episode_of.bincount()
    sums = per_token.new_zeros(len(lengths)).index_add(0, episode_of, per_token)
    return (sums / lengths if algorithm.ratio == "sequence" else sums)[episode_of]


def _correction(ratio: Tensor, algorithm: AlgorithmConfig) -> Tensor | float:
    """Weights each token by how much likelier the old policy is to draw it than the sampler was."""
    match algorithm.correction:
        case "truncate":
            return ratio.clamp(max=algorithm.correction_cap)
        case "mask":
            return ratio * ((algorithm.correction_floor <= ratio) & (ratio <= algorithm.correction_cap))
        case "none":
            return 1.0


def _kl(logprobs: Tensor, old: Tensor, reference: Tensor, algorithm: AlgorithmConfig) -> Tensor:
    log_ratio = logprobs - reference
    match algorithm.kl_estimator:
        case "k1":
            return log_ratio
        case "k2":
            return log_ratio.square() / 2
        case "k3":
            bounded = log_ratio.clamp(min=-_MAX_LOG_RATIO)
            return (-bounded).expm1() + bounded
        case "k4":
            return _exp(logprobs - old) * log_ratio
