"""The frozen model that the KL term pulls towards."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.model.loading import load_model
from paceline_learner import zero
from paceline_learner.advantages import Sample
from paceline_learner.packing import Pack
from paceline_learner.policy import Policy


class Reference:
    """A whole copy on each rank, always read from its own files and never from a checkpoint of the policy."""

    def __init__(self, config: RunConfig, policy: Policy, device: torch.device) -> None:
        algorithm = config.algorithm
        name, revision = (algorithm.reference, None) if algorithm.reference else (config.model, config.revision)
        model = load_model(name, revision, policy.model.dtype, config.trust_remote_code)
        self.policy = Policy(model, config.sampling.temperature)
        self.parameters = dict(self.policy.model.requires_grad_(False).named_parameters())
        self._device, self._home = device, torch.device("cpu") if algorithm.reference_offload else device

        ours, theirs = ({n: zero.shape(p) for n, p in each.model.named_parameters()} for each in (policy, self.policy))
        sizes = {zero.shape(each.model.get_output_embeddings().weight)[0] for each in (policy, self.policy)}
        if len(sizes) > 1:
            raise PacelineError(f"algorithm.reference and model have vocabularies of different sizes: {sizes}")
        if algorithm.reference_refresh and ours != theirs:
            raise PacelineError("algorithm.reference_refresh needs an algorithm.reference of the same shape as model")
        self.policy.to(device).choose_path(device)
        self.policy.to(self._home)

    @torch.no_grad()
    def copy(self, tensors: Iterable[tuple[str, Tensor]]) -> None:
        for name, tensor in tensors:
            self.parameters[name].copy_(tensor)

    @torch.no_grad()
    def logprobs(self, packs: Sequence[Sequence[Sample]]) -> list[Tensor]:
        self.policy.to(self._device)
        found = [self.policy(Pack.of(samples, self.policy.shares_prefixes, self._device))[0] for samples in packs]
        self.policy.to(self._home)
        return found
