"""Forks real ranks from a parent that has already imported DeepSpeed, which saves most of a small job's time.

As a script it is that parent: it reads one request a line, and answers with the ranks' pids and then their exit codes.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path


class WarmParent:
    def __init__(self, env):
        inherited = {name: value for name, value in os.environ.items() if "ZEROWATCH" not in name}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, __file__], env={**inherited, **env, "PATH": path}, **pipes)

    def _answer(self):
        for line in self._process.stdout:
            if line.startswith("ANSWER "):
                return json.loads(line.removeprefix("ANSWER "))
        raise AssertionError("the warm parent died")

    def start(self, script, work, args, envs):
        """One rank for each of `envs`. Returns their pids."""
        work.mkdir(parents=True, exist_ok=True)
        envs = [{name: str(value) for name, value in env.items()} for env in envs]
        self._process.stdin.write(json.dumps([str(script), str(work), args, envs]) + "\n")
        self._process.stdin.flush()
        return self._answer()

    def wait(self):
        return self._answer()

    def close(self):
        self._process.stdin.close()
        self._process.wait()


def _serve():
    """Returns only in a forked rank."""
    import deepspeed  # noqa: F401
    import torch._dynamo  # noqa: F401  (the first optimizer would import it in every rank)

    gc.freeze()
    for line in sys.stdin:
        script, work, args, envs = json.loads(line)
        pids = []
        for env in envs:
            if (pid := os.fork()) == 0:
                return script, work, args, env
            pids.append(pid)
        print("ANSWER", json.dumps(pids), flush=True)
        print("ANSWER", json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]), flush=True)
    sys.exit()


def _become_rank(script, work, args, env):
    os.chdir(work)
    os.environ.update(env)
    log = os.open("console.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(900)  # a hung rank must not outlive the tests
    sys.path[0], sys.argv = os.path.dirname(script), [script, *args]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    _become_rank(*_serve())
