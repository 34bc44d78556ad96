"""What the service tells Prometheus. Labels come from the config or the code, never from a request."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30, 120, 600)

REQUESTS = Counter("paceline_reward_requests_total", "Score requests: served, queue_full or too_large.", ["outcome"])
REQUEST_SECONDS = Histogram("paceline_reward_request_duration_seconds", "Time to serve a request.", buckets=_SECONDS)
PENDING = Gauge("paceline_reward_pending_answers", "Answers admitted and not yet scored.")
GRADES = Counter(
    "paceline_reward_grades_total",
    "Answers put to a verifier or function: graded, reused, over_limit or failed.",
    ["verifier", "outcome"],
)
WORKERS = Gauge("paceline_reward_workers", "Live worker processes.", ["pool"])
BUSY_WORKERS = Gauge("paceline_reward_busy_workers", "Workers that hold a job.", ["pool"])
WORKER_RESTARTS = Counter("paceline_reward_worker_restarts_total", "Workers replaced.", ["pool"])
TOOL_CALLS = Counter("paceline_reward_tool_calls_total", "Calls that models made: ok or failed.", ["tool", "outcome"])
TOOL_SECONDS = Histogram("paceline_reward_tool_seconds", "Time that a call took.", ["tool"], buckets=_SECONDS)
ENVIRONMENTS = Gauge("paceline_reward_environments", "Live instances: one for each multi-turn episode under way.")
CRASHES = Counter("paceline_reward_environment_crashes_total", "Instances, or whole groups of them, that broke.")
JUDGE_RETRIES = Counter("paceline_reward_judge_retries_total", "Calls to the judge that were made again.")
