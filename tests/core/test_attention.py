"""Prefix trees, and attention over them, against one causal pass for each sequence."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from paceline.model import attention, long_tile
from paceline.model.attention import Layer, TreeAttention
from paceline.model.tree import Tree

sequence_lists = st.lists(
    st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=7).map(np.array), min_size=1, max_size=8
)


@given(sequence_lists)
def test_a_tree_holds_each_distinct_prefix_once_and_a_token_sees_only_its_own(sequences):
    tree = Tree.of(sequences)
    assert len(tree.tokens) == len({tuple(each[:end]) for each in sequences for end in range(1, len(each) + 1)})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == sequence.tolist()
        for position, index in enumerate(path):
            assert tree.positions[index] == position
            assert [seen for seen in range(index + 1) if index < tree.ends[seen]] == path[: position + 1].tolist()


def long_tree():
    rng = np.random.default_rng(0)
    prompts = [rng.integers(9, size=size) for size in (300, 5)]
    answers = [
        np.concatenate([prompt, rng.integers(2, size=size)]) for prompt in prompts for size in (0, 1, 3, 90, 280)
    ]
    return Tree.of([*answers, answers[3]])


def assert_matches_separate_passes(method, layer, device="cpu", dtype=torch.float32, tolerance=1e-5):
    tree = long_tree()
    torch.manual_seed(0)
    exact = [torch.randn(1, heads, len(tree.tokens), 32).to(dtype).float().requires_grad_() for heads in (4, 2, 2)]
    expected = torch.zeros(1, len(tree.tokens), 4, 32)
    for path in tree.paths:
        query, key, value = (each[:, :, path].repeat_interleave(4 // each.shape[1], 1) for each in exact)
        scores = query @ key.mT * layer.scale
        scores = (scores / layer.softcap).tanh() * layer.softcap if layer.softcap else scores
        visible = torch.ones(len(path), len(path)).tril().triu(1 - (layer.window or len(path))).bool()
        expected[:, path] = (scores.masked_fill(~visible, -torch.inf).softmax(-1) @ value).transpose(1, 2)
    found = getattr(TreeAttention(tree, torch.device(device)), method)(
        layer, *(each.to(device, dtype) for each in exact)
    )
    probe = torch.randn_like(expected)
    results = [(each, *torch.autograd.grad(each, exact, probe)) for each in (found.cpu().float(), expected)]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() / theirs.norm() < tolerance


@pytest.mark.parametrize("window", [None, 40])
@pytest.mark.parametrize("softcap", [None, 1.5])
def test_tiles_match_separate_passes(window, softcap):
    assert_matches_separate_passes("tiled", Layer(0, 0.3, window, softcap))


@pytest.mark.parametrize("window", [None, 40])
@pytest.mark.parametrize("fewest_keys", [1, 10_000])
def test_either_kernel_may_take_any_tile(window, fewest_keys, monkeypatch):
    monkeypatch.setattr(long_tile, "FEWEST_KEYS", fewest_keys)
    assert_matches_separate_passes("tiled", Layer(0, 0.3, window, None))


def test_tiles_cost_what_the_paths_cost():
    sequences = [np.concatenate([np.zeros(100, int), np.full(500, index + 1)]) for index in range(32)]
    _, masks = TreeAttention(Tree.of(sequences), torch.device("cpu"))._cut_tiles(None)
    assert sum(mask.numel() for mask in masks) < 32 * 500 * (600 + attention.TILE)


@pytest.mark.parametrize("window", [None, 40])
def test_the_fused_kernel_is_given_the_right_layout(window, monkeypatch):
    """A stand-in with flash attention's conventions: masks aligned to the last key, and an inclusive left window."""

    def varlen(query, key, value, query_starts, key_starts, most_queries, most_keys, scale, window_size, enable_gqa):
        assert query_starts.diff().min() > 0 and query_starts.diff().max() <= most_queries
        assert key_starts.diff().max() <= most_keys and query_starts.dtype == key_starts.dtype == torch.int32
        parts = [
            each.split(starts.diff().tolist())
            for each, starts in ((query, query_starts), (key, key_starts), (value, key_starts))
        ]
        attended = []
        for part in zip(*parts, strict=True):
            back = torch.arange(len(part[1]))[-len(part[0]) :, None] - torch.arange(len(part[1]))
            mask = (back >= -window_size[1]) & ((back <= window_size[0]) | (window_size[0] < 0))
            heads_first = (each.transpose(0, 1) for each in part)
            attended.append(
                attention.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=enable_gqa)
            )
        return torch.cat(attended, 1).transpose(0, 1)

    monkeypatch.setattr(attention, "varlen_attn", varlen)
    assert_matches_separate_passes("fused", Layer(0, 0.3, window, None))


@pytest.mark.gpu
@pytest.mark.parametrize(("window", "softcap"), [(None, None), (40, None), (40, 1.5)])
def test_the_gpu_kernel_matches_separate_passes(window, softcap):
    assert_matches_separate_passes("__call__", Layer(0, 0.3, window, softcap), "cuda", torch.bfloat16, 0.02)
