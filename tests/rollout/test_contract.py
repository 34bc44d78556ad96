"""What every engine must do. `make test` runs it on transformers, and `make test-vllm` on a real vLLM."""

import asyncio
import contextlib
import json
import math
import threading

import grpc
import pytest
import torch

from paceline.errors import PacelineError
from paceline.weights import LEFT, RIGHT, Buffer, Weights
from tests import tiny
from tests.rollout.pushing import pushed_engine, weights_of

ENGINES = ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
PROMPT = [(7 * index) % 256 for index in range(75)]  # longer than two of vLLM's cache blocks
SECOND_END = 99


def settings(engine, family="llama", **changes):
    # A recurrent model's prefix cache needs chunked prefill, which vLLM's CPU build cannot do with seeds.
    extra = {"distributed_executor_backend": "uni"} | ({"enable_prefix_caching": False} if family == "lfm2" else {})
    rollout = {"engine": engine, "vllm": extra if engine == "vllm" else {}}
    return tiny.config(family, rollout=rollout, dtype="float32", **changes)


@pytest.fixture(scope="module", params=ENGINES)
def served(request, run, tmp_path_factory):
    """A model with a tied head, two end tokens, and a generation config that would ruin sampling."""
    folder = tiny.save(tmp_path_factory.mktemp("model"))
    planted = {"do_sample": True, "top_k": 1, "repetition_penalty": 1.3, "temperature": 0.1, "max_new_tokens": 2}
    (folder / "generation_config.json").write_text(json.dumps(planted | {"eos_token_id": [tiny.END, SECOND_END]}))
    stack = contextlib.AsyncExitStack()
    yield run(stack.enter_async_context(pushed_engine(settings(request.param, model=str(folder)))))
    run(stack.aclose())


def gap(model, prompt, completions, temperature=1.0):
    """The largest distance between the sampler's log-probs and the model's own."""
    with torch.no_grad():
        return max(
            (
                tiny.logprobs(model, prompt + each.token_ids, temperature)[len(prompt) - 1 :]
                - torch.tensor(each.logprobs)
            )
            .abs()
            .max()
            for each in completions
        )


def favouring(*tokens):
    """A model that draws only these tokens, about evenly, whatever it has read."""
    model = tiny.model()
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        model.model.norm.weight.fill_(1)
        model.model.embed_tokens.weight.fill_(0.01)[list(tokens)] = 1
    return model


@pytest.mark.parametrize("temperature", [0.6, 1.0, 1.3])
def test_logprobs_are_the_models_own_at_any_temperature(served, run, temperature):
    run(served.push(model := tiny.model()))
    completions = run(served.sample(PROMPT, range(8), temperature=temperature))
    assert gap(model, PROMPT, completions, temperature) < 1e-3
    assert max(len(each.token_ids) for each in completions) == 12


def test_each_push_is_whole_and_no_older_prefix_is_reused(served, run):
    first, second = tiny.model(seed=1), tiny.model(seed=2)
    for model, other in ((first, second), (second, first), (first, second)):
        version = run(served.push(model))
        completions = run(served.sample(PROMPT))
        assert gap(model, PROMPT, completions) < 1e-3 < 0.1 < gap(other, PROMPT, completions)
        assert all(each.versions == [version] * len(each.token_ids) for each in completions)


def test_the_transformers_engine_starts_and_samples_on_one_thread_and_so_one_openmp_pool(run):
    model, threads = tiny.model(), set()

    async def scene():
        async with pushed_engine(settings("transformers")) as served:
            at_start = set(threads)
            await served.push(model)
            await served.sample(PROMPT)
            assert len(at_start) == 1 and threads == at_start

    with torch.nn.modules.module.register_module_forward_hook(lambda *_: threads.add(threading.get_ident())):
        run(scene())


def test_running_answers_carry_on_through_a_push_and_new_ones_start_afresh(served, run):
    old, new = favouring(1, 2), tiny.model(seed=3)

    async def scene():
        first, seen = await served.push(old), served.engine.outputs
        running = asyncio.create_task(served.sample(PROMPT, range(2), max_tokens=1500))
        while served.engine.outputs < seen + 3:
            await asyncio.sleep(0.001)
        second = await served.push(new)
        return first, second, await served.sample(PROMPT), await running

    first, second, fresh, carried = run(scene())
    assert gap(new, PROMPT, fresh) < 1e-3
    for each in carried:
        swapped = each.versions.index(second)
        assert swapped and each.versions == [first] * swapped + [second] * (len(each.token_ids) - swapped)
        assert each.logprobs[:swapped] == pytest.approx([math.log(0.5)] * swapped, abs=1e-3)
        assert each.logprobs[swapped] != pytest.approx(math.log(0.5), abs=1e-3)


@pytest.mark.parametrize("end", [tiny.END, SECOND_END])
def test_any_end_token_ends_an_answer_and_is_part_of_it(served, run, end):
    run(served.push(favouring(5, end)))
    completions = run(served.sample(PROMPT, range(48), max_tokens=2))
    found = {(tuple(each.token_ids), each.cut_off) for each in completions}
    assert found == {((end,), False), ((5, end), False), ((5, 5), True)}


def test_a_stop_string_ends_an_answer_with_the_token_that_completes_it(served, run):
    tokens = served.chat.tokenizer.encode("aé")  # three bytes, and so three tokens
    run(served.push(favouring(*tokens)))
    for each in run(served.sample(PROMPT, range(6), max_tokens=500, stop=["never", "aé"])):
        text = served.chat.decode(each.token_ids)
        assert text.endswith("aé") and text.count("aé") == 1 and not each.cut_off


def test_ids_come_back_as_drawn_even_where_text_could_not_carry_them(served, run):
    odd = {served.chat.tokenizer.encode("é")[0], tiny.START, tiny.VOCABULARY - 1}
    run(served.push(favouring(*odd)))
    completions = run(served.sample(PROMPT, max_tokens=20))
    assert {token for each in completions for token in each.token_ids} == odd
    assert all(len(each.token_ids) == len(each.logprobs) == 20 for each in completions)


def test_answers_depend_on_their_seed_alone(served, run):
    run(served.push(tiny.model()))
    first = [each.token_ids for each in run(served.sample(PROMPT, [1, 2, 3, 2**62]))]
    assert len({tuple(each) for each in first}) == 4
    assert [each.token_ids for each in run(served.sample(PROMPT, [3, 1]))] == [first[2], first[0]]


@pytest.mark.parametrize("limit", [{"top_k": 3}, {"top_p": 0.2}, {"top_k": 8, "top_p": 0.5}], ids=str)
def test_top_k_and_top_p_report_the_distribution_drawn_from(served, run, limit):
    run(served.push(model := tiny.model()))
    with torch.no_grad():
        ranked = model(torch.tensor([PROMPT])).logits[0, -1].softmax(0).topk(limit.get("top_k", tiny.VOCABULARY))
    mass = ranked.values / ranked.values.sum()
    count = int((mass.cumsum(0) < limit.get("top_p", 1) - 1e-6).sum()) + 1
    expected = dict(
        zip(ranked.indices[:count].tolist(), (mass[:count] / mass[:count].sum()).log().tolist(), strict=True)
    )
    completions = run(served.sample(PROMPT, range(32), max_tokens=1, **limit))
    assert len({each.token_ids[0] for each in completions}) > 1
    for each in completions:
        assert each.logprobs[0] == pytest.approx(expected[each.token_ids[0]], abs=1e-3)


def test_temperature_zero_is_greedy(served, run):
    run(served.push(model := tiny.model()))
    with torch.no_grad():
        likeliest = int(model(torch.tensor([PROMPT])).logits[0, -1].argmax())
    assert [each.token_ids for each in run(served.sample(PROMPT, max_tokens=1, temperature=0))] == [[likeliest]] * 4


def test_prompts_join_and_leave_a_running_batch_without_disturbing_it(served, run):
    run(served.push(model := tiny.model()))
    prompts = [PROMPT[: 1 + 9 * index] + [index] * (index % 3) for index in range(8)] + [PROMPT, PROMPT]

    async def late(index):
        await asyncio.sleep(0.01 * (index // 2))
        return await served.sample(prompts[index], range(1 + index % 5), max_tokens=60 - 5 * index)

    async def scene():
        abandoned = asyncio.create_task(served.sample(PROMPT, max_tokens=1500))
        asyncio.get_running_loop().call_later(0.03, abandoned.cancel)
        return await asyncio.gather(*map(late, range(len(prompts))))

    for prompt, completions in zip(prompts, run(scene()), strict=True):
        assert gap(model, prompt, completions) < 1e-3


def test_a_damaged_push_changes_nothing_and_the_next_one_works(served, run):
    version = run(served.push(old := tiny.model(seed=1)))
    damaged = weights_of(new := tiny.model(seed=2))
    damaged.trained.data[1000] ^= 1
    with pytest.raises(grpc.RpcError, match="checksum"):
        run(served.push(damaged))
    completions = run(served.sample(PROMPT))
    assert gap(old, PROMPT, completions) < 1e-3 and completions[0].versions[0] == version
    run(served.push(new))
    assert gap(new, PROMPT, run(served.sample(PROMPT))) < 1e-3


def test_adapters_are_merged_once_onto_a_base_that_is_sent_once(served, run):
    name, base = "model.layers.1.self_attn.v_proj.weight", weights_of(tiny.model(seed=4)).trained
    served.feed._disconnect()
    for seed in (1, 2, 1):
        merged = tiny.model(seed=4)
        torch.manual_seed(seed)
        left, right = torch.randn(32, 2), torch.randn(2, 64)
        merged.get_parameter(name).data += 0.25 * left @ right
        run(served.push(Weights(Buffer.of({name + LEFT: left, name + RIGHT: right}), base, 0.25)))
        assert gap(merged, PROMPT, run(served.sample(PROMPT))) < 1e-3
        base.data.zero_()  # sending it again would now fail its checksum
    served.feed._disconnect()


def test_a_push_wakes_a_sleeping_engine_with_the_new_weights(served, run):
    if "Vllm" not in type(served.engine).__name__:
        with pytest.raises(PacelineError, match=r"rollout\.sleep"):
            run(served.engine.sleep())
        return
    run(served.push(tiny.model(seed=1)))
    run(served.feed.sleep())
    assert served.receiver.current is None
    run(served.push(model := tiny.model(seed=2)))
    assert gap(model, PROMPT, run(served.sample(PROMPT))) < 1e-3


def test_a_push_that_lacks_a_tensor_stops_the_replica(served, run):
    """It breaks the shared engine, so it comes last."""
    tensors = dict(tiny.model().named_parameters())
    del tensors["model.norm.weight"]
    served.feed._disconnect()
    with pytest.raises(grpc.RpcError):
        run(served.push(Weights(Buffer.of(tensors))))
    assert "lack model.norm.weight" in str(served.receiver.broken.exception())
    with pytest.raises((PacelineError, TimeoutError)):
        run(asyncio.wait_for(served.sample(PROMPT), 0.5))


@pytest.mark.parametrize(
    ("engine", "family"),
    [
        *(("transformers", family) for family in tiny.FAMILIES | tiny.OTHERS),
        *(pytest.param("vllm", family, marks=pytest.mark.vllm) for family in tiny.FAMILIES if family != "llama"),
    ],
)
def test_a_push_reaches_every_family_whole(run, engine, family):
    if (engine, family) == ("vllm", "mamba") and not torch.cuda.is_available():
        pytest.skip("vLLM's CPU build has no kernel for Mamba")

    async def scene():
        async with pushed_engine(settings(engine, family)) as served:
            for seed in (1, 2):
                await served.push(model := tiny.model(family, seed))
                answers = await asyncio.gather(served.sample(PROMPT), served.sample(PROMPT[:4], max_tokens=20))
                assert gap(model, PROMPT, answers[0]) < 1e-3
                assert gap(model, PROMPT[:4], answers[1]) < 1e-3

    run(scene())


@pytest.mark.vllm
def test_a_push_reaches_both_shards_of_a_tensor_parallel_replica(run, tmp_path):
    if torch.cuda.device_count() == 1:
        pytest.skip("it needs two cards, or none")
    config = tiny.config(
        model=str(tiny.save(tmp_path, "qwen2")), dtype="float32", rollout={"engine": "vllm", "tensor_parallel": 2}
    )

    async def scene():
        async with pushed_engine(config) as served:
            await served.push(model := tiny.model("qwen2", seed=1))
            assert gap(model, PROMPT, await served.sample(PROMPT)) < 1e-3

    run(scene())
