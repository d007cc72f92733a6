"""zerowatch as its users get it: installed outside the checkout, and under TRL's own command line."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import jobs
from tests.expectations import check_sound, stored
from zerowatch._format import notes
from zerowatch._read.run import find_runs

pytestmark = pytest.mark.long
HOOKED = "import sys; print('zerowatch._boot' in sys.modules)"


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout.strip()


def find_python(version):
    candidates = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    return next(filter(None, candidates), None) or pytest.skip(f"needs Python {version}")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, jobs.ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_auto_enable_works_and_uninstalling_leaves_nothing(version, tool, source, wheel, tmp_path):
    home = tmp_path / "env"
    call(find_python(version), "-m", "venv", "--without-pip", home)
    python = home / "bin" / "python"
    installer = [sys.executable, "-m", *(["pip", "--python", python] if tool == "pip" else ["uv", "pip"])]
    target = ["--python", python] * (tool == "uv")
    before = set(home.rglob("*"))
    call(*installer, "install", *target, "--no-deps", wheel if source == "wheel" else f"git+file://{jobs.ROOT}")
    assert call(python, "-c", HOOKED, env={"ZEROWATCH": "1"}, cwd=tmp_path) == "True"
    assert call(python, "-c", HOOKED, env={}, cwd=tmp_path) == "False"
    # A worker's crash is recorded by this Python, with no other package installed.
    (tmp_path / "worker.py").write_text("raise KeyError('early')\n")
    subprocess.run([python, "worker.py"], env={"ZEROWATCH": "1", "LOCAL_RANK": "0"}, cwd=tmp_path, capture_output=True)
    assert jobs.explain(tmp_path / "zerowatch-runs")["findings"][0]["error"] == "KeyError: 'early'"
    call(*installer, "uninstall", *target, *["-y"] * (tool == "pip"), "zerowatch")
    assert [path for path in set(home.rglob("*")) - before if path.name != ".lock"] == []


@pytest.mark.live
@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_a_job_is_recorded_with_and_without_a_compiler(source, compiler, tmp_path):
    """The new environment has only zerowatch, and borrows the training stack."""
    home, options = tmp_path / "env", {"env": {**os.environ, "CC": compiler}, "cwd": tmp_path}
    call(sys.executable, "-m", "venv", "--without-pip", home)
    python, package = home / "bin" / "python", f"git+file://{jobs.ROOT}"
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", jobs.ROOT, **options)
        package = next(tmp_path.glob("*.whl"))
        assert ("-cp310-abi3-linux" if compiler == "cc" else "-py3-none-any") in package.name
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-cache-dir", package, **options)
    (next(home.glob("lib/*/site-packages")) / "stack.pth").write_text(sysconfig.get_path("purelib"))
    assert str(home) in call(python, "-c", "import zerowatch; print(zerowatch.__file__)", cwd=tmp_path)
    launch = [python, "-m", "torch.distributed.run", *jobs.torchrun()[1:], "train.py"]
    job = jobs.run(tmp_path, "two_engines_deque.py", [*launch, "--fixed"], {"ZEROWATCH_COMPILED": None})
    assert job.process.returncode == 0, job.console[-3000:]
    (run,) = find_runs([job.recording])
    assert [(p.header.compiled, p.stream.end > 100) for p in run.processes] == [(compiler == "cc", True)] * 2
    checked = call(python, "-m", "zerowatch", "check", env={**os.environ, **jobs.JOB_ENV}, cwd=tmp_path)
    assert ("the compiled path" if compiler == "cc" else "the Python path") in checked
    rehearsal = [python, "-m", "zerowatch", "rehearse", "--json", "--", *launch]
    done = subprocess.run(rehearsal, env={**os.environ, **jobs.JOB_ENV}, cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout)["findings"][0]["cause"] == "renumbered-while-recording", done.stderr[-2000:]


@pytest.mark.slow
def test_a_wheel_that_a_newer_python_built_keeps_its_references_on_the_oldest(tmp_path):
    call(sys.executable, "-m", "uv", "build", "--wheel", "--python", find_python("3.13"), "-o", tmp_path, jobs.ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*abi3*.whl")), tmp_path, "zip")
    script = (
        "import mmap; from zerowatch._record.core import compiled as c; ring = c.Ring(mmap.mmap(-1, 512), 9**9, id)\n"
        "for _ in range(100_000): ring.emit(1), c.Tracer().forget_modules()\nprint(ring.count)"
    )
    assert call(find_python("3.10"), "-c", script, cwd=tmp_path) == "100000"


def test_every_output_works_where_there_is_no_torch(wheel, tmp_path):
    home = tmp_path / "env"
    call(sys.executable, "-m", "venv", "--without-pip", home)
    python, recording = home / "bin" / "python", stored("vision_skipped_3")
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", f"{wheel}[plot]")
    questions = (
        "import importlib.util, sys, zerowatch; assert not importlib.util.find_spec('torch'); run = "
        "zerowatch.load(sys.argv[1]);"
        "assert all(len(table) for table in (run.events, run.modules, run.parameters, run.placements, "
        "run.collectives, run.steps));"
        "run.plot('divergence'); print(run.findings[0].cause)"
    )
    assert call(python, "-c", questions, recording, cwd=tmp_path) == "module-divergence"
    outputs = [
        ("report", "r.html"),
        ("report", "r.md"),
        ("notebook", "n.ipynb"),
        ("export", "t.json"),
        ("bundle", "b.zip"),
    ]
    for command, file in outputs:
        call(home / "bin" / "zerowatch", command, recording, "-o", file, cwd=tmp_path)
    assert [b"vision" in (tmp_path / file).read_bytes() for file in ("r.html", "r.md", "t.json")] == [True] * 3
    assert json.loads((tmp_path / "n.ipynb").read_text())["cells"]
    assert jobs.explain(tmp_path / "b.zip")["findings"][0]["cause"] == "module-divergence"


@pytest.mark.slow
@pytest.mark.live
def test_a_pretrained_model_under_trls_own_command_line(tmp_path):
    model = jobs.download("distilbert/distilgpt2")
    (tmp_path / "data").mkdir()
    rows = (json.dumps({"text": f"The number after {n} is {n + 1}."}) for n in range(32))
    (tmp_path / "data" / "train.jsonl").write_text("\n".join(rows))
    zero = {"stage": 3, "reduce_bucket_size": 5_000_000}
    config = {
        "zero_optimization": zero,
        "train_micro_batch_size_per_gpu": "auto",
        "zero_allow_untested_optimizer": True,
    }
    (tmp_path / "ds.json").write_text(json.dumps(config))
    # Given accelerate's options, `trl` starts its ranks with `accelerate launch`.
    launch = ["trl", "sft", "--use_deepspeed", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    launch += [f"--main_process_port={jobs.free_port()}", "--deepspeed_config_file=ds.json"]
    options = [
        f"--model_name_or_path={model}",
        "--dataset_name=data",
        "--output_dir=out",
        "--max_steps=4",
        "--bf16=false",
    ]
    options += ["--per_device_train_batch_size=2", "--logging_steps=1", "--report_to=none", "--save_strategy=no"]
    job = jobs.run(tmp_path, None, [*launch, *options], jobs.on_cpus(tmp_path))
    assert job.process.returncode == 0, job.console[-4000:]
    report = jobs.explain(job.recording)
    check_sound(report)
    assert (report["run"]["world"], report["run"]["steps"], report["notes"]) == (2, 4, [])
    (run,) = find_runs([job.recording])
    assert (len(run.launchers), [process.last(notes.Engine).stage for process in run.processes]) == (1, [3, 3])
