"""A tiny random model that makes calls, since a whole call is one of the few tokens that it favours."""

from pathlib import Path

from tests import tiny

WORLDS = Path(__file__).with_name("worlds.py")
GOOD, BAD = "<tool>increment 1</tool>", "<tool>increment x</tool>"
REWARD = {"environment": f"{WORLDS}:Counter", "functions": [f"{WORLDS}:counted"], "workers": 1}


def save(folder, seed=0):
    tokenizer, model = tiny.tokenizer(), tiny.model("qwen2", seed)
    tokenizer.add_tokens([GOOD, BAD])
    favoured = [*tokenizer.convert_tokens_to_ids([GOOD, BAD, "a"]), tiny.END]
    model.model.embed_tokens.weight.data[:, 0] = 5
    model.lm_head.weight.data[:, 0] = 0
    model.lm_head.weight.data[favoured, 0] = 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model
