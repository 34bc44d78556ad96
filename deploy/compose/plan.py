"""What `prepare.py` leaves in volumes for the services, and the user that all of them run as."""

import fcntl
import json
import os
from pathlib import Path

FOLDER, SECRETS, WORK = Path("/plan"), Path("/secrets"), Path("/work")
CONFIG = FOLDER / "config.yaml"
"""The run's settings as they were when it started, so that a replica added later has the same."""
SEATS = FOLDER / "seats.json"
"""For the learner and the replicas, the environment of each container that there is room for."""
ENDED = FOLDER / "ended"
"""The learner's exit status, once a restart would be of no use."""
TOKEN, REDIS_URL = SECRETS / "token/token", SECRETS / "redis/url"

_IMAGE_USER = 10001, 10001


def owner() -> tuple[int, int]:
    """The user and group that own the clone or, in root's place, the images' own."""
    status = Path(__file__).stat()
    return (status.st_uid, status.st_gid) if status.st_uid else _IMAGE_USER


def leave_root() -> None:
    user, group = owner()
    os.setgroups([])
    os.setgid(group)
    os.setuid(user)


def lock_of(service: str, seat: int) -> Path:
    return FOLDER / f"{service}-{seat}.lock"


def held(lock: Path) -> bool:
    """Whether another container has it. If none does, this process has it until it ends."""
    try:
        fcntl.flock(os.open(lock, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def offer(seats: dict[str, list[dict[str, str]]]) -> None:
    for service, each in seats.items():
        for index in range(len(each)):
            lock_of(service, index).touch()
    SEATS.write_text(json.dumps(seats))


def take_seat(service: str) -> dict[str, str] | None:
    """The environment of the first seat that is free. Any number of replicas may share one that has no GPU."""
    seats: list[dict[str, str]] = json.loads(SEATS.read_text()).get(service, [{}])
    for index, seat in enumerate(seats):
        exclusive = service == "learner" or seat.get("CUDA_VISIBLE_DEVICES")
        if not (exclusive and held(lock_of(service, index))):
            return seat
    return None
