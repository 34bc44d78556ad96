"""Continuous batching over a plain transformers model.

Episodes that come in together, and have read and drawn the same tokens so far, are one branch, and one row of
the batch. A branch forks when their draws differ. Finished episodes leave, and new ones join, between any two tokens.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.model.linear import SamplingWeights
from paceline.model.loading import dtype_for, load_model, saved_tensors
from paceline.model.probe import enable_trees, own_logprobs
from paceline.proto.trajectory_pb2 import Sampling
from paceline_rollout.engines import Completion
from paceline_rollout.engines.decoders import Decoder, PlainDecoder, TreeDecoder, settle
from paceline_rollout.engines.draw import draw
from paceline_rollout.staging import Staged

_PREFILL_TOKENS = 8192
"""Prompts are admitted until they add up to this, which bounds a prefill's memory."""
_GATHER_TOKENS = 8
"""A prefill is a pass of its own, so a few prompts wait up to this many tokens of a large batch for company."""


@dataclass(eq=False)
class _Member:
    generator: random.Random
    completion: Completion
    done: asyncio.Future[Completion]


@dataclass
class _Branch:
    sampling: Sampling
    members: list[_Member]
    token: int = -1
    """Drawn, and not yet given to the model."""


_Admitted = list[tuple[Sequence[int], _Branch]]


class TransformersEngine:
    max_episodes = 64

    def __init__(self, config: RunConfig, chat: Chat, device: torch.device) -> None:
        self.outputs = 0
        self._chat, self._version = chat, 0
        self._branches: list[_Branch] = []
        self._waiting: dict[tuple[tuple[int, ...], bytes], _Branch] = {}
        self._driver: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        # With one thread for both, a swap of weights can only fall between two tokens.
        self._thread = ThreadPoolExecutor(1, "engine")
        # Each thread that computes gets OpenMP workers of its own. Once those outnumber the cores, they all sleep
        # between operations, which makes every token a third slower.
        self._thread.submit(self._set_up, config, device).result()

    async def sample(self, prompt: Sequence[int], seeds: Sequence[int], sampling: Sampling) -> list[Completion]:
        loop = asyncio.get_running_loop()
        members = [_Member(random.Random(seed), Completion(), loop.create_future()) for seed in seeds]
        key = tuple(prompt), sampling.SerializeToString()
        self._waiting.setdefault(key, _Branch(sampling, [])).members += members
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return await asyncio.gather(*(member.done for member in members))

    async def load(self, staged: Staged) -> None:
        await self._on_thread(self._swap, staged)

    async def sleep(self) -> None:
        raise PacelineError("rollout.sleep is for vLLM, but this replica runs the transformers engine")

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _set_up(self, config: RunConfig, device: torch.device) -> None:
        self._model = load_model(config.model, config.revision, dtype_for(config, device), config.trust_remote_code)
        self._model.requires_grad_(False).to(device)
        self._decoder: Decoder = (TreeDecoder if enable_trees(self._model, device) else PlainDecoder)(self._model)
        self._weights = SamplingWeights(self._model, lambda: not own_logprobs(self._model, device).isnan().any())

    async def _drive(self) -> None:
        waited = 0
        while self._waiting or self._branches:
            admitted: _Admitted = []
            gathering = 0 < 4 * len(self._waiting) < len(self._branches) and waited < _GATHER_TOKENS
            waited = waited + 1 if gathering else 0
            while self._waiting and not gathering and sum(len(prompt) for prompt, _ in admitted) < _PREFILL_TOKENS:
                key = next(iter(self._waiting))
                admitted.append((key[0], self._waiting.pop(key)))
            running = [each for branch in (*self._branches, *(new for _, new in admitted)) for each in branch.members]
            try:
                await self._on_thread(self._advance, admitted)
            except Exception as error:
                self._branches = []
                for member in running:
                    if not member.done.done():
                        member.done.set_exception(error)
            unfinished = {member for branch in self._branches for member in branch.members}
            for member in running:
                if member not in unfinished and not member.done.done():
                    member.done.set_result(member.completion)
            self.outputs += 1

    async def _on_thread(self, work: Callable[[Any], None], argument: Any) -> None:
        def guarded() -> None:
            if self._failure:
                raise self._failure
            try:
                with torch.inference_mode():
                    work(argument)
            except Exception as error:
                self._failure = error
                raise

        await asyncio.wrap_future(self._thread.submit(guarded))

    def _advance(self, admitted: _Admitted) -> None:
        """Draws one more token for every running episode, and the first for the admitted ones."""
        logits: list[torch.Tensor] = []
        if self._branches:
            logits.append(self._decoder.step([branch.token for branch in self._branches]))
        if admitted:
            logits.append(self._decoder.admit([prompt for prompt, _ in admitted]))
            self._branches += [branch for _, branch in admitted]
        alike, every, forks = defaultdict(list), torch.cat(logits), list[tuple[int, _Branch]]()
        for row, branch in enumerate(self._branches):
            alike[branch.sampling.temperature, branch.sampling.top_p, branch.sampling.top_k].append(row)
        for rows in alike.values():
            uniforms = [[member.generator.random() for member in self._branches[row].members] for row in rows]
            for row, drawn in zip(rows, draw(every[rows], self._branches[rows[0]].sampling, uniforms), strict=True):
                forks += ((row, child) for child in self._fork(self._branches[row], drawn))
        forks = [forks[index] for index in settle([row for row, _ in forks])]
        self._decoder.keep([row for row, _ in forks])
        self._branches = [child for _, child in forks]

    def _fork(self, branch: _Branch, drawn: list[tuple[int, float]]) -> list[_Branch]:
        sampling, going_on = branch.sampling, defaultdict(list)
        for member, (token, logprob) in zip(branch.members, drawn, strict=True):
            completion = member.completion
            completion.token_ids.append(token)
            completion.logprobs.append(logprob)
            completion.versions.append(self._version)
            if not self._stops(completion.token_ids, sampling):
                completion.cut_off = len(completion.token_ids) == sampling.max_tokens
                if not (completion.cut_off or member.done.cancelled()):
                    going_on[token].append(member)
        return [_Branch(sampling, members, token) for token, members in going_on.items()]

    def _stops(self, token_ids: list[int], sampling: Sampling) -> bool:
        # Every token holds at least a byte, so a stop string lies within this many of them.
        tails = ((stop, token_ids[-len(stop.encode()) - 1 :]) for stop in sampling.stop)
        return token_ids[-1] in self._chat.stop_ids or any(
            stop in self._chat.tokenizer.decode(tail, clean_up_tokenization_spaces=False) for stop, tail in tails
        )

    def _swap(self, staged: Staged) -> None:
        parameters = saved_tensors(self._model)
        for name, tensor in staged.weights.tensors(self._model.device):
            if name not in parameters or parameters[name].shape != tensor.shape:
                raise PacelineError(f"the pushed {name} does not fit this replica's model: is `model` the same?")
            self._weights.set(parameters.pop(name), tensor)
        if parameters:
            raise PacelineError(f"the pushed weights lack {', '.join(list(parameters)[:3])}")
        self._version = staged.manifest.version
