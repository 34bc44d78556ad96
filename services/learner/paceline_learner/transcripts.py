"""A group as `episodes/` keeps it, for people to read."""

import json
import math
from typing import Any

from paceline.config import RunConfig
from paceline.proto.trajectory_pb2 import Episode, Group
from paceline_learner.advantages import advantages, rewards


def transcript(group: Group, config: RunConfig) -> dict[str, Any]:
    slot, values = group.slot, rewards(group)
    worth = advantages(values, config.algorithm)
    return {
        "step": slot.step,
        "slot": slot.index,
        "row": slot.row,
        "source": slot.task.source,
        "prompt": json.loads(slot.task.prompt_json),
        "ground_truth": json.loads(slot.task.ground_truth_json),
        "episodes": [
            {
                "text": episode.text,
                "tokens": len(episode.token_ids),
                "cut_off": episode.cut_off,
                "reward": None if math.isnan(value) else value,
                "parts": dict(episode.score.parts),
                "failure": episode.score.failure,
                "advantage": advantage,
                "versions": [episode.turns[0].versions[0], episode.turns[-1].versions[-1]] if episode.turns else [],
                **(_conversation(episode) if episode.prompt_ids else {}),
            }
            for episode, value, advantage in zip(group.episodes, values, worth, strict=True)
        ],
    }


def _conversation(episode: Episode) -> dict[str, Any]:
    """As the model saw it. Only each turn's `text` was sampled, and only that is trained on."""
    turns = [
        {
            "text": turn.text,
            "reply": turn.reply,
            "reward": turn.reward,
            "calls": [{"tool": result.tool, "failed": result.failed} for result in turn.results],
        }
        for turn in episode.turns
    ]
    return {"prompt": episode.prompt_text, "turns": turns}
