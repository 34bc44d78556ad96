"""One step's update, the same on any number of ranks: from groups to new weights."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from paceline.config import RunConfig
from paceline.config.services import DEFAULT_TOKEN_BUDGET
from paceline.model.loading import dtype_for, load_model, saved_tensors
from paceline.proto.trajectory_pb2 import Group
from paceline.run_folder import RunFolder
from paceline.weights import Buffer, Weights
from paceline_learner import zero
from paceline_learner.advantages import Sample, samples
from paceline_learner.objective import objective
from paceline_learner.packing import FILLER, Pack, deal
from paceline_learner.policy import Policy
from paceline_learner.ranks import Ranks
from paceline_learner.rates import learning_rate
from paceline_learner.reference import Reference

if TYPE_CHECKING:
    from paceline_learner.lora import Adapters


class Trainer:
    """Every method is a collective, and every rank is given the same groups."""

    def __init__(self, config: RunConfig, ranks: Ranks) -> None:
        self._config, self._ranks = config, ranks
        dtype = dtype_for(config, ranks.device)
        settings = zero.settings(config, dtype)
        with zero.sharded_loading(settings):
            self.model = load_model(config.model, config.revision, dtype, config.trust_remote_code)
        self.adapters: Adapters | None = None
        if config.lora:
            from paceline_learner import lora  # peft takes a second to import

            self.adapters = lora.Adapters(self.model, config.lora, config.seed)
        self.policy = Policy(self.model, config.sampling.temperature, bool(config.learner.activation_checkpointing))
        self.trained = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        self.zero = zero.Zero(self.policy, config, settings)
        self.policy.choose_path(ranks.device)
        self.reference = (
            Reference(config, self.policy, ranks.device) if config.algorithm.kl_coef and not config.lora else None
        )
        frozen = {name: each for name, each in saved_tensors(self.model).items() if name not in self.trained}
        self._frozen = self._buffer(frozen) if frozen else None

    def update(self, groups: Sequence[Group], step: int) -> dict[str, float]:
        """Trains on a step's groups, and returns its metrics."""
        self.zero.reload()
        if step != self._config.learner.profile_step or not self._ranks.leads:
            return self._update(groups, step)
        with torch.profiler.profile() as profiler:
            metrics = self._update(groups, step)
        profiler.export_chrome_trace(str(RunFolder(self._config.output_dir).logs / f"profile-{step:06d}.json.gz"))
        return metrics

    def _update(self, groups: Sequence[Group], step: int) -> dict[str, float]:
        algorithm, ranks = self._config.algorithm, self._ranks
        mini_batches = [groups[index :: algorithm.mini_batches] for index in range(algorithm.mini_batches)]
        shares = [
            deal(samples(mini_batch, algorithm), self._budget(mini_batch), ranks.count, self.policy.shares_prefixes)[
                ranks.rank
            ]
            for mini_batch in mini_batches
        ]
        plan = [[self._pack(chosen) for chosen in share] for share in shares]
        self._look_back(plan, [chosen for share in shares for chosen in share])

        rate = learning_rate(self._config.optimizer, step, self._config.steps)
        sums: Counter[str] = Counter()
        norms = []
        for packs in plan * algorithm.epochs:
            for pack in packs:
                sums.update(self._accumulate(pack))
            norms.append(self.zero.step(rate))
        if self.reference and algorithm.reference_refresh and step % algorithm.reference_refresh == 0:
            self.reference.copy(zero.whole(self.trained))

        totals = ranks.add_up(dict(sums))
        loss, computed, trained = totals.pop("loss"), totals.pop("computed"), totals.pop("trained")
        plain = sum(
            len(each.prompt_ids or group.slot.prompt_ids) + len(each.token_ids) - 1
            for group in groups
            for each in group.episodes
        )
        applied = [norm for norm in norms if norm is not None]
        return {name: total / trained for name, total in totals.items()} | {
            "policy/loss": loss / len(norms),
            "optimizer/lr": rate,
            "optimizer/grad_norm": statistics.fmean(applied) if applied else torch.nan,
            "optimizer/skipped": len(norms) - len(applied),
            "tokens/computed": round(computed),
            "tokens/saved": round(plain * algorithm.epochs - computed),
        }

    def weights(self) -> Weights | None:
        """On the first rank, a host copy of the model as it now is."""
        trained = self._buffer(self.trained)
        return Weights(trained, self._frozen, self.adapters.scale if self.adapters else 0.0) if trained else None

    def make_way(self) -> None:
        """Leaves a shared GPU to the sampler."""
        if self._config.learner.offload_while_sampling:
            self.zero.offload()
        if self._config.rollout.sleep:
            torch.cuda.empty_cache()

    def state(self) -> Iterator[tuple[str, Tensor]]:
        """All that a resume needs beyond the model's own files."""
        yield from self.zero.state(self.trained)
        if self.reference and self._config.algorithm.reference_refresh:
            yield from ((f"reference/{name}", each.data) for name, each in self.reference.parameters.items())

    def restore(self, read: Callable[[str, torch.Size], Tensor], updates: int) -> None:
        self.zero.restore(self.trained, read, updates, lambda: self.zero.forward(self._pack([FILLER]))[0].sum() * 0)
        if self.reference and self._config.algorithm.reference_refresh:
            saved = self.reference.parameters.items()
            self.reference.copy((name, read(f"reference/{name}", each.shape)) for name, each in saved)

    def _budget(self, groups: Sequence[Group]) -> int:
        default = DEFAULT_TOKEN_BUDGET[self._ranks.device.type]
        if self._ranks.device.type == "cpu":
            # So small a budget could go to a long prompt, which every answer would then compute again.
            default += max(len(each.prompt_ids or group.slot.prompt_ids) for group in groups for each in group.episodes)
        return self._config.learner.token_budget or default

    def _pack(self, chosen: Sequence[Sample]) -> Pack:
        return Pack.of(chosen, self.policy.shares_prefixes, self._ranks.device)

    @torch.no_grad()
    def _look_back(self, plan: list[list[Pack]], contents: list[list[Sample]]) -> None:
        """Takes the log-probs that must predate the first update. The first mini-batch's own pass gives its own."""
        packs = [pack for mini_batch in plan for pack in mini_batch]
        for pack in packs[len(plan[0]) :]:
            pack.old_logprobs = self.zero.forward(pack)[0]
        if self.reference:
            for pack, logprobs in zip(packs, self.reference.logprobs(contents), strict=True):
                pack.reference_logprobs = logprobs
        elif self.adapters and self._config.algorithm.kl_coef:
            with self.adapters.off():
                for pack in packs:
                    pack.reference_logprobs = self.zero.forward(pack)[0]

    def _accumulate(self, pack: Pack) -> dict[str, float]:
        """Adds a pack's gradient, and returns the sums that the metrics are made of."""
        logprobs, entropies = self.zero.forward(pack)
        loss, watched = objective(logprobs, pack, self._config.algorithm)
        self.zero.backward(loss)
        if pack.old_logprobs is None:
            pack.old_logprobs = logprobs.detach()
        sums = {
            name: float(values.detach().sum()) for name, values in (watched | {"policy/entropy": entropies}).items()
        }
        sums |= {"loss": loss.item(), "trained": len(logprobs), "computed": pack.inputs["input_ids"].numel()}
        return dict.fromkeys(sums, 0.0) if pack.is_filler else sums

    def _buffer(self, parameters: Mapping[str, Tensor]) -> Buffer | None:
        outside = self.adapters.outside if self.adapters else lambda name, tensor: (name, tensor)
        tensors = (outside(*entry) for entry in zero.whole(parameters))
        if not self._ranks.leads:
            for _ in tensors:  # the first rank needs the others' parts
                pass
            return None
        blanks = {name: each.new_empty(zero.shape(each), device="meta") for name, each in parameters.items()}
        return Buffer.of(dict(outside(*entry) for entry in blanks.items()), tensors)
