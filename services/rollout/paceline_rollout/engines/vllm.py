"""vLLM's `AsyncLLM` as an engine. With `vllm_worker`, this is all the code that knows vLLM."""

import asyncio
import os
import uuid
from collections.abc import Sequence
from typing import Any

import torch

from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.model.loading import dtype_for
from paceline.proto.trajectory_pb2 import Sampling
from paceline_rollout.engines import Completion
from paceline_rollout.staging import Staged

SERIES = "0.32."
_SWAP_SECONDS = 600

# Training is wrong without these, so `rollout.vllm` cannot change them.
_FIXED = {
    "logprobs_mode": "processed_logprobs",
    "generation_config": "vllm",
    "worker_extension_cls": "paceline_rollout.engines.vllm_worker.Extension",
}


def _import_vllm() -> Any:
    # This process has gRPC's threads and has asked CUDA about the cards, and a fork survives neither.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    try:
        import vllm
    except ImportError:
        raise PacelineError(
            "vLLM is not installed: run `pip install '.[vllm]'` in Paceline's checkout, "
            "or set rollout.engine=transformers"
        ) from None
    if not vllm.__version__.startswith(SERIES):
        raise PacelineError(f"Paceline needs vLLM {SERIES}x, and {vllm.__version__} is installed")
    return vllm


def engine_arguments(config: RunConfig, chat: Chat, device: torch.device) -> dict[str, Any]:
    if fixed := sorted(_FIXED.keys() & config.rollout.vllm.keys()):
        raise PacelineError(f"rollout.vllm.{fixed[0]} cannot be set: training depends on Paceline's value")
    longest = max([config.sampling.max_tokens, *(source.max_tokens or 0 for source in config.data.eval)])
    context = config.data.max_prompt_tokens + longest
    arguments: dict[str, Any] = {
        "model": config.model,
        "revision": config.revision,
        "tokenizer": config.tokenizer,
        "tokenizer_revision": "main" if config.tokenizer else config.revision,
        "trust_remote_code": config.trust_remote_code,
        "dtype": str(dtype_for(config, device)).removeprefix("torch."),
        "max_model_len": min(context, chat.context_length or context),
        "tensor_parallel_size": config.rollout.tensor_parallel or 1,
        "enable_sleep_mode": bool(config.rollout.sleep) and device.type == "cuda",
        # The first push brings the weights, so none need be read.
        "load_format": "dummy",
    }
    if config.rollout.gpu_share:
        arguments["gpu_memory_utilization"] = config.rollout.gpu_share
    if device.type == "cpu":
        # On CPU, a seeded request that is prefilled in chunks crashes vLLM.
        arguments |= {"enforce_eager": True, "block_size": 32, "enable_chunked_prefill": False}
    return arguments | config.rollout.vllm | _FIXED


class VllmEngine:
    max_episodes = 1024

    def __init__(self, config: RunConfig, chat: Chat, device: torch.device) -> None:
        self._vllm = _import_vllm()
        from vllm.v1.engine.async_llm import AsyncLLM

        try:
            arguments = self._vllm.AsyncEngineArgs(**engine_arguments(config, chat, device))
        except TypeError as error:
            raise PacelineError(f"rollout.vllm: {error}") from None
        try:
            self._llm = AsyncLLM.from_engine_args(arguments)
        except ValueError as error:
            raise PacelineError(f"vLLM refuses its settings: {' '.join(str(error).split()):.400}") from error
        except RuntimeError as error:
            raise PacelineError(
                f"vLLM did not start ({error}) If it ran out of memory, lower data.max_prompt_tokens or "
                "sampling.max_tokens, or raise rollout.gpu_share or rollout.tensor_parallel"
            ) from error
        self.outputs = 0
        self._stop_ids = sorted(chat.stop_ids)
        self._salt = ""
        self._asleep = False
        self._whole = asyncio.Event()

    async def sample(self, prompt: Sequence[int], seeds: Sequence[int], sampling: Sampling) -> list[Completion]:
        await self._whole.wait()
        # A push does not clear the prefix cache. The salt keeps each version's entries to itself.
        salted = {"prompt_token_ids": list(prompt), "cache_salt": self._salt}
        # One request an answer: with n > 1, vLLM would count seeds up from the first.
        async with asyncio.TaskGroup() as tasks:
            answers = [tasks.create_task(self._answer(dict(salted), seed, sampling)) for seed in seeds]
        return [answer.result() for answer in answers]

    async def _answer(self, prompt: dict[str, Any], seed: int, sampling: Sampling) -> Completion:
        parameters = self._vllm.SamplingParams(
            seed=seed,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            stop=list(sampling.stop),
            stop_token_ids=self._stop_ids,
            ignore_eos=True,
            detokenize=bool(sampling.stop),
            skip_special_tokens=False,
            logprobs=0,
            flat_logprobs=True,
            output_kind=self._vllm.sampling_params.RequestOutputKind.DELTA,
        )
        completion = Completion()
        async for output in self._llm.generate(prompt, parameters, uuid.uuid4().hex):
            self.outputs += 1
            piece = output.outputs[0]
            completion.token_ids += piece.token_ids
            completion.logprobs += (
                at[token].logprob for token, at in zip(piece.token_ids, piece.logprobs, strict=True)
            )
        if piece.finish_reason not in ("stop", "length"):
            raise PacelineError(f"vLLM gave up on an answer: {piece.finish_reason}")
        completion.cut_off = piece.finish_reason == "length"
        completion.versions = [int(span.version) for span in piece.weight_versions for _ in range(span.start, span.end)]
        return completion

    async def load(self, staged: Staged) -> None:
        manifest = staged.manifest
        self._whole.clear()
        async with asyncio.timeout(_SWAP_SECONDS):
            if self._asleep:
                await self._llm.wake_up()
                self._asleep = False
            await self._llm.pause_generation(mode="keep", clear_cache=False)
            problems = await self._llm.collective_rpc("load_staged", args=(manifest.SerializeToString(),))
            if problem := next(filter(None, problems), None):
                raise PacelineError(problem)
            await self._llm.update_weight_version(str(manifest.version))
            self._salt = f"{manifest.incarnation}.{manifest.version}"
            # Never in a `finally`: after a failure the engine would look healthy over half-new weights.
            await self._llm.resume_generation()
        self._whole.set()

    async def sleep(self) -> None:
        self._whole.clear()
        if not self._asleep:
            await asyncio.wait_for(self._llm.sleep(level=1, mode="keep"), _SWAP_SECONDS)
            self._asleep = True

    def close(self) -> None:
        self._llm.shutdown()
