"""A directory of rooms that is drawn afresh for every group, so the only way to an answer is through the tool."""

import random
import re

_SHOWN = [
    ("user", "Which room is Omar in?"),
    ("assistant", "<tool>lookup Omar</tool>"),
    ("user", "<result>phone 305, room 742</result>"),
    ("assistant", "742"),
]


def with_example(row):
    """A model this small makes no call until it has seen one."""
    turns = [*_SHOWN, ("user", f"Which room is {row['name']} in?")]
    return {"prompt": [{"role": role, "content": content} for role, content in turns]}


class Directory:
    def reset(self, name, group_seed):
        self.name = name
        self.phone, self.room = random.Random(group_seed).sample(range(100, 1000), 2)

    def lookup(self, name: str) -> str:
        """Finds a person."""
        if name != self.name:
            raise ValueError("no such person")
        return f"phone {self.phone}, room {self.room}"


def right_room(completions, environments):
    """1 when the last message gives the room, and no other number."""
    answers = [messages[-1]["content"] if messages[-1]["role"] == "assistant" else "" for messages in completions]
    return [
        float(re.findall(r"\d+", text) == [str(each.room)]) for text, each in zip(answers, environments, strict=True)
    ]
