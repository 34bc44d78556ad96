"""Settings of the reward service, and the names by which verifiers are chosen."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from paceline.config.section import Section, UserFunction, locate_function

# Each verifier, with what verl's `data_source` and open-instruct's `dataset` columns call it.
_ALIASES = {
    "math": "gsm8k math500 math-500 math-lighteval strict_math math_dapo math_dapo_reasoning geometry3k amc23",
    "exact": "exact_match string_matcher",
    "choice": "multiple_choice mcq mmlu mmlu_pro mmlu-pro gpqa",
    "format": "",
    "ifeval": "",
    "gym": "reasoning_gym",
    "code": "humaneval openai_humaneval mbpp code_stdio codecontests code_contests apps codeforces taco",
    "judge": "general-quality general-quality_ref",
}
VERIFIERS = tuple(_ALIASES)
BUILT_IN_TOOLS = ("python", "calculator")
_BY_NAME = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}


def verifier_named(name: str) -> str | None:
    """The verifier that a name stands for, in any letter case and with or without a hub owner in front."""
    bare = name.strip().lower().rpartition("/")[2]
    return "math" if bare.startswith(("aime", "numina")) else _BY_NAME.get(bare)


def function_name(function: str) -> str:
    """What a `path.py:function` is called in `weights` and in the metrics."""
    return function.rpartition(":")[2]


class SandboxConfig(Section):
    """What a solution graded by `code`, or the `python` tool, may use."""

    time_limit: float = Field(10.0, gt=0, le=30)
    """Seconds of computing or sleeping over all its tests, or in one call. Waiting for a core does not count."""
    memory_mb: int = Field(1024, ge=128)
    """Its address space."""
    packages: list[str] = ["numpy", "scipy", "sympy", "mpmath", "sortedcontainers"]
    """What it may import beyond the standard library, where installed."""


class JudgeConfig(Section):
    """The model that the `judge` verifier asks."""

    url: str = Field(pattern=r"^https?://[^@?\s]+$")
    """The base of an OpenAI-compatible API, such as `http://localhost:8000/v1`."""
    model: str
    """The model's name there."""
    rubric: str = Field(min_length=1)
    """What makes an answer good. The judge gives 0 to 10 by it, which is scaled to a reward from 0 to 1."""
    key_variable: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the API key."""
    concurrency: int = Field(16, ge=1)
    """The most calls that one replica has open."""


class ProcessConfig(Section):
    """Rewards for the turns that call tools. Their sum, with the environment's own, is the part called `process`."""

    worked: float = 0.0
    """Earned by a turn whose calls all worked."""
    failed: float = Field(0.0, le=0)
    """Earned by a turn in which a call failed, so 0 or less."""
    gate: bool = False
    """Pay only episodes whose calls all worked. Penalties stay."""


class RewardConfig(Section):
    """How answers are graded, and what the model may call on its way to one."""

    verifier: str | None = None
    """The verifier for every row, or `auto` for the one that each row names, which is the default
    unless there are `functions` or an `environment`."""
    functions: list[UserFunction] = []
    """Your own reward functions, each as `path.py:function`, with TRL's or verl's signature."""
    tools: list[str] = []
    """What the model may call: `python`, `calculator`, or your own as `path.py:function`."""
    environment: str | dict[str, str] | None = None
    """A `path.py:Class`, or several by name, of which each row's `environment` column picks one."""
    max_environments: int = Field(1024, ge=1)
    """The most multi-turn episodes that a replica holds at once. Further groups wait, or go to another replica."""
    process: ProcessConfig = ProcessConfig()
    weights: dict[str, float] = {}
    """Weights other than 1, by the name of a verifier or function, or `format`, `length`, `environment`, `process`."""
    format: Literal["add", "gate"] | None = None
    """Whether think and answer tags earn a reward of their own, or are a condition for any reward."""
    soft_length: int | None = Field(None, ge=1)
    """DAPO's length penalty, which falls from 0 to -1 over this many tokens before `max_tokens`."""
    cut_off_reward: float | None = None
    """Replaces the reward of an answer that reached `max_tokens`."""
    clamp: tuple[float, float] | None = None
    """The lowest and the highest reward."""
    time_limit: float = Field(5.0, gt=0, le=30)
    """CPU seconds that a text verifier may spend on one answer, which then scores 0."""
    function_timeout: float = Field(120.0, gt=0, le=500)
    """Seconds after which a call of a reward function, tool or environment counts as failed."""
    workers: int | None = Field(None, ge=1)
    """Processes that grade at once: by default one a core, up to 16."""
    sandbox: SandboxConfig = SandboxConfig()
    judge: JudgeConfig | None = None

    @property
    def by_row(self) -> bool:
        """Whether each row names its own verifier."""
        return self.verifier == "auto" or not (self.verifier or self.functions or self.environment)

    @property
    def multi_turn(self) -> bool:
        return bool(self.tools or self.environment)

    @property
    def environments(self) -> dict[str | None, str | None]:
        """By the name that rows give. The name is None when all rows are alike, and so is the class for tools alone."""
        named = self.environment
        return dict(named.items()) if isinstance(named, dict) and named else {None: str(named) if named else None}

    @field_validator("tools")
    @classmethod
    def _locate_tools(cls, names: list[str], info: ValidationInfo) -> list[str]:
        if unknown := [name for name in names if ":" not in name and name not in BUILT_IN_TOOLS]:
            raise ValueError(f"there is no tool {unknown[0]!r}; choose {', '.join(BUILT_IN_TOOLS)} or path.py:function")
        return [name if name in BUILT_IN_TOOLS else locate_function(name, info) for name in names]

    @field_validator("environment", mode="before")
    @classmethod
    def _locate_environments(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict):
            return {name: locate_function(str(each), info) for name, each in given.items()}
        return None if given is None else locate_function(str(given), info)

    @field_validator("verifier")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        if name is None or name == "auto":
            return name
        if verifier := verifier_named(name):
            return verifier
        raise ValueError(f"there is no verifier {name!r}; choose auto, {', '.join(VERIFIERS)}")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        names = [function_name(function) for function in self.functions]
        names += ["format"] * bool(self.format) + ["length"] * bool(self.soft_length)
        names += ["environment"] * bool(self.environment) + ["process"] * self.multi_turn
        by_row = [name for name in VERIFIERS if self.by_row and not (name == "format" and self.format)]
        names += by_row or [name for name in VERIFIERS if name == self.verifier]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two parts of the reward are called {repeated[0]}; drop or rename one")
        if unknown := [name for name in self.weights if name not in names]:
            raise ValueError(f"reward.weights names {unknown[0]}, but the reward's parts are {', '.join(names)}")
        if self.format == "gate" and "format" in self.weights:
            raise ValueError("reward.weights.format has no effect while reward.format is gate")
        if self.process != ProcessConfig() and not self.multi_turn:
            raise ValueError("reward.process has no effect without reward.tools or reward.environment")
        if self.clamp and self.clamp[0] >= self.clamp[1]:
            raise ValueError("reward.clamp must be [lowest, highest]")
        if self.verifier == "judge" and not self.judge:
            raise ValueError("reward.verifier is judge, so reward.judge must give its url, model and rubric")
        return self


class RewardServiceConfig(BaseModel):
    """The part of a run's config that the reward service reads. It has no use for the model or the data."""

    reward: RewardConfig = RewardConfig()
