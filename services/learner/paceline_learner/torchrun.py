"""Starts this node's ranks through torchrun."""

import contextlib
import os
import signal
import tempfile

import psutil
import torch
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from paceline.errors import LASTING, TERMINATED, PacelineError, Setback
from paceline.run_folder import RunFolder
from paceline.service import LOOPBACK, LOOPBACK_INTERFACE
from paceline.streams import URL_VARIABLE
from paceline_learner.job import JOB_VARIABLE, Job
from paceline_learner.ranks import STORE_VARIABLE


def serve(job: Job, node: int) -> int:
    """Returns the exit status."""
    config, learner, gpus = job.config, job.config.learner, torch.cuda.device_count()
    ranks = learner.ranks or gpus or 1
    if node >= learner.nodes:
        raise PacelineError(f"--node must be below learner.nodes, which is {learner.nodes}")
    if 0 < gpus < ranks:
        raise PacelineError(f"learner.ranks is {ranks}, but this machine has {gpus} GPUs")
    if node == 0:
        RunFolder(config.output_dir).adopt(config)
    os.environ[JOB_VARIABLE] = job.model_dump_json()
    if config.redis.url:
        os.environ[URL_VARIABLE] = config.redis.url
    os.environ["DS_ACCELERATOR"] = "cuda" if gpus else "cpu"
    os.environ["PYTHONSAFEPATH"] = "1"
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // ranks)))
    terminated = False

    def pass_on(*_: object) -> None:
        nonlocal terminated
        terminated = True
        if not (children := psutil.Process().children()):
            os._exit(TERMINATED)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.terminate()

    with tempfile.TemporaryDirectory(prefix="paceline-") as scratch:
        options = [f"--nproc-per-node={ranks}", f"--nnodes={learner.nodes}", f"--log-dir={scratch}"]
        if learner.nodes > 1:
            options += [f"--node-rank={node}", f"--rdzv-endpoint={learner.rendezvous}", "--rdzv-conf=timeout=3600"]
        else:
            # Meeting in files, and talking over loopback, opens no port to the network.
            options += ["--rdzv-backend=c10d", f"--rdzv-endpoint={scratch}/agent", "--rdzv-conf=store_type=file"]
            options += [f"--local-addr={LOOPBACK}"]
            os.environ.update({STORE_VARIABLE: f"{scratch}/ranks", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})
            os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACE)
        # On a second SIGTERM, torchrun's own handler would leave before the ranks had saved.
        options += ["--signals-to-handle=SIGQUIT", "--module", "paceline_learner.rank"]
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, pass_on)
        try:
            torchrun.run(torchrun.parse_args(options))
        except ChildFailedError as error:
            statuses = {failure.exitcode for failure in error.failures.values()}
            rank, failure = error.get_first_failure()
            if LASTING in statuses:
                return LASTING  # that rank has said why
            if terminated or failure.exitcode in (TERMINATED, -signal.SIGTERM):
                return TERMINATED
            killed = "was killed; if for lack of memory, lower learner.token_budget"
            cause = killed if failure.exitcode == -signal.SIGKILL else f"ended with status {failure.exitcode}"
            raise Setback(f"the learner's rank {rank} {cause}") from None
    return 0
