"""`gemmsmith validate`, also with a gemmsmith whose packing misbehaves in the workers."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gemmsmith.cli import main

PROBLEM = "pack-lhs/int8-1x72x63"
# Two bundles of six cases, one of which holds the victim.
TWELVE = f"--filter {PROBLEM}/lhs[23]x4*"
VICTIM = f"{PROBLEM}/lhs3x4v2i"

SABOTAGE = """
import dataclasses, os, pathlib, signal, time
import gemmsmith as gs

def refuse(*arguments):
    raise gs.DeviceError("the context is lost")

def pack_lhs(a, layout, pack=gs.pack_lhs, note=pathlib.Path("struck")):
    if layout == gs.LhsLayout(3, 4, 2, True, False):
        is_first = not note.exists()
        note.write_text(str(os.getpid()))
        {fault}
    return pack(a, layout)

gs.pack_lhs = pack_lhs
{at_start}
"""
WRONG_LAYOUT = "layout = dataclasses.replace(layout, interleave=False)"
CRASH = "os.kill(os.getpid(), signal.SIGKILL)"
HANG = "time.sleep(100)"


@pytest.fixture(autouse=True)
def in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """Has each process that is started from now on run a statement when it meets the victim's layout."""

    def install(fault="pass", at_start=""):
        Path("sitecustomize.py").write_text(SABOTAGE.format(fault=fault, at_start=at_start))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return install


def validate(options):
    return main(["validate", *shlex.split(options)])


def saved():
    return json.loads(Path("report.json").read_text())


def totals(passed=0, failed=0, skipped=0, unfinished=0):
    return {"passed": passed, "failed": failed, "skipped": skipped, "unfinished": unfinished}


def listed(options, capsys):
    assert validate(f"--list {options}") == 0
    return capsys.readouterr().out.split()


def test_counts_are_printed_and_saved(capsys):
    assert validate("--filter lowp --filter legacy-3d --json report.json") == 0
    reason = "only an OpenCL device can be described as a Mali GPU"
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"legacy-3d 0 0 192", "lowp 16 0 0", "total 16 0 192", f"Skipped 192: {reason}."} <= set(lines)
    report = saved()
    assert report["grids"] == {"legacy-3d": totals(skipped=192), "lowp": totals(passed=16)}
    assert (report["device"]["name"], report["skipped"], report["failures"]) == ("cpu", {reason: 192}, [])
    assert [path.name for path in Path().iterdir()] == ["report.json"]


def test_a_filter_takes_whole_parts_of_names(capsys):
    assert {name.split("/")[0] for name in listed("-f reshaped", capsys)} == {"reshaped"}
    assert listed(f"-f {PROBLEM}/lhs3x4v2", capsys) == [f"{PROBLEM}/lhs3x4v2"]
    assert listed(f"-f {VICTIM} -f {PROBLEM}", capsys) == listed(f"-f {PROBLEM}/*", capsys)
    assert {name.split("/")[0] for name in listed("-f */*/midgard", capsys)} == {"legacy", "legacy-3d"}


def test_a_sample_is_seeded_and_drawn_from_each_grid(capsys):
    names = listed("-f lowp -f stages --sample 20", capsys)
    assert [name.split("/")[0] for name in names] == ["lowp"] * 16 + ["stages"] * 20
    assert listed("-f stages --sample 20", capsys) == names[16:] != listed("-f stages --sample 20 --seed 1", capsys)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (TWELVE, VICTIM),
        ("--nightly -f pack-lhs/int8-2x27x16/lhs3x4*", "pack-lhs/int8-2x27x16/lhs3x4v2i"),
    ],
)
def test_a_failures_command_reproduces_it(sabotage, capsys, options, name):
    sabotage(WRONG_LAYOUT)
    assert validate(f"{options} --json report.json") == 1
    (failure,) = saved()["failures"]
    assert failure["name"] == name
    assert "values of the packed buffer are wrong" in failure["cause"]
    assert "FAILED {name}\n  {cause}\n  {command}\n".format(**failure) in capsys.readouterr().out

    command = f"{shlex.quote(sys.executable)} -m {failure['command']} --json report.json"
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 1
    assert (saved()["totals"], saved()["failures"]) == (totals(failed=1), [failure])


@pytest.mark.parametrize(
    ("fault", "options", "cause"),
    [
        ("raise ValueError('no such block')", "", "ValueError: no such block"),
        (CRASH, "", "the worker died: Killed"),
        ("os._exit(3)", "", "the worker died: exit status 3"),
        ("gs.to_device = refuse; refuse()", "", "DeviceError: the context is lost"),
        (HANG, "--timeout 3", "the worker timed out"),
    ],
    ids=["error", "crash", "exit", "lost-context", "hang"],
)
def test_a_broken_worker_fails_one_case_and_loses_none(sabotage, fault, options, cause):
    sabotage(fault)
    assert validate(f"{TWELVE} {options} --jobs 1 --json report.json") == 1
    assert saved()["totals"] == totals(passed=11, failed=1)
    assert [(failure["name"], failure["cause"]) for failure in saved()["failures"]] == [(VICTIM, cause)]


def test_the_command_of_a_slow_case_has_the_same_timeout(sabotage):
    sabotage(HANG)
    assert validate(f"-f {VICTIM} --timeout 1 --json report.json") == 1
    assert saved()["failures"][0]["command"] == f"gemmsmith validate --device cpu --timeout 1 --filter {VICTIM}"


def test_a_crash_that_does_not_recur_is_still_a_failure(sabotage):
    sabotage(f"is_first and {CRASH}")
    assert validate(f"{TWELVE} --json report.json") == 1
    assert saved()["totals"] == totals(passed=11, failed=1)
    assert saved()["failures"][0]["cause"].startswith("the worker died: Killed, while it ran with 5 other cases")


def test_a_worker_that_cannot_start_ends_the_run(sabotage, capsys):
    sabotage(at_start="gs.to_device = refuse")
    assert validate(f"{TWELVE} --json report.json") == 1
    assert "a worker could not start on cpu (DeviceError: the context is lost)" in capsys.readouterr().err
    assert saved()["totals"] == totals(unfinished=12)


def test_ctrl_c_stops_the_workers_and_keeps_what_was_found(sabotage):
    sabotage(HANG)
    options = f"-m gemmsmith validate -f {PROBLEM}/lhs3x4* -f {PROBLEM}/lhs2x* -f legacy-3d --json report.json"
    note = Path("struck")
    with subprocess.Popen([sys.executable, *options.split()], stderr=subprocess.PIPE, start_new_session=True) as run:
        while run.poll() is None and not (note.exists() and note.read_text()):
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate(timeout=30)[1]
    assert (run.returncode, errors) == (130, b"")
    found = saved()["totals"]
    assert (found["passed"] + found["unfinished"], found["failed"], found["skipped"]) == (30, 0, 192)
    assert found["unfinished"] >= 6
    with pytest.raises(ProcessLookupError):
        os.kill(int(note.read_text()), 0)


def test_ctrl_c_does_not_reach_a_worker_that_is_still_starting(sabotage):
    sabotage(at_start="import sys; '--multiprocessing-fork' in sys.argv and os.kill(os.getpid(), signal.SIGINT)")
    run = subprocess.run([sys.executable, "-m", "gemmsmith", "validate", "-f", VICTIM], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")


def test_a_worker_that_hangs_ends_when_the_command_is_killed(sabotage):
    sabotage(HANG)
    note = Path("struck")
    with subprocess.Popen([sys.executable, "-m", "gemmsmith", "validate", "-f", VICTIM], stdout=subprocess.PIPE) as run:
        while run.poll() is None and not note.exists():
            time.sleep(0.05)
        run.kill()
        assert run.communicate(timeout=20)[0] == b""  # The worker shares the pipe, which ends only when it has gone.
    assert note.exists()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("-f lowp -f lowq", 1, "no case matches 'lowq'"),
        ("-f fused-uint8/*429x871x923*", 1, "add --nightly"),
        ("-f legacy-3d", 1, "none of these cases can run on cpu"),
        ("--device abacus", 1, "there is no device 'abacus'"),
        ("--json missing/report.json", 1, "cannot write missing/report.json"),
        ("--json .", 1, "not a regular file"),
        ("--list --json report.json", 1, "--list runs nothing"),
        ("--seed 1", 1, "add --sample"),
        ("--jobs 0", 2, "--jobs"),
        ("--sample 0", 2, "--sample"),
        ("--timeout 0", 2, "--timeout"),
    ],
)
def test_bad_input(capsys, options, status, message):
    assert validate(options) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())
