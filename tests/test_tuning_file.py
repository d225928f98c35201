"""How calls use the tuning file, and how it is kept."""

import json
import multiprocessing
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from floats import check_floats, float_operands
from problems import float_product_of, product_of
from support import (
    assert_same_bits,
    check,
    column_major,
    on_device,
    operands,
    quantized_operands,
    random_bias,
    requantize_for,
)
from test_gpu_choices import ALIGNED, AMPERE, HOPPER

import gemmsmith as gs
from gemmsmith import cpu, reference, tuned
from gemmsmith.api.shortcuts import forget_calls
from gemmsmith.backend import Identity
from gemmsmith.cpu.configs import KERNELS
from gemmsmith.kernels.gpu.choice import Way
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.schedule import StartsAligned, choose
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.records import fields_of, record_from
from gemmsmith.tuned.keys import Workpiece, workpiece_of

pytestmark = pytest.mark.usefixtures("tuning_file")

SAMPLE = Path(__file__).with_name("tuning_v1.json")  # never to be changed: every release must read it
M, N, K = 40, 72, 300
PLAIN = Workpiece("int8", "NN", 1, M, N, K)
NARROW = cpu.Blocked(block_n=32, threads=1)
BLOCKS = Way(gs.Blocks(3, 2, 4), pieces=2)


def file_away(path, config, device="cpu", workpiece=PLAIN):
    tuned.store(path, gs.device(device), workpiece, config, {})
    forget_calls()


def write(path, *entries, **others):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"version": 1, "entries": entries} | others))


def entry(config, **others):
    return gs.device("cpu").identity()._asdict() | PLAIN._asdict() | {"config": config} | others


def configs_used(call, device="cpu"):
    """What a device was asked to run, in calls that each choose afresh. None is the heuristic."""
    kind = type(gs.device(device))
    forget_calls()
    with (
        mock.patch.object(kind, "product", autospec=True, side_effect=kind.product) as plain,
        mock.patch.object(kind, "tuned_product", autospec=True, side_effect=kind.tuned_product) as hinted,
    ):
        call()
    return list(dict.fromkeys(each.args[2] for each in hinted.call_args_list + plain.call_args_list))


def plain_call():
    check(*operands(M, K, N), "cpu")


def test_the_first_version_of_the_file_opens_whole():
    entries = tuned.file.read(SAMPLE)["entries"]
    assert len(entries) == 8
    for each in entries:
        identity, workpiece = tuned.file.key_of(each)
        dtypes, layout = workpiece.dtype.split("*"), workpiece.layout.replace("P", "N")
        sizes = workpiece.m, workpiece.k, workpiece.n
        if dtypes == ["int8"]:
            problem = product_of(*sizes, layout, (workpiece.batch,))
        else:
            problem = float_product_of(*sizes, (dtypes[0], dtypes[-1]), layout, (workpiece.batch,))
        assert workpiece_of(problem) == workpiece._replace(layout=layout)
        if each["config"] and identity.backend == "cpu":
            config = record_from(each["config"], KERNELS)
            gs.device("cpu").check(problem, config)
            assert fields_of(config).items() >= each["config"].items()
        elif each["config"]:
            way = Way.read(each["config"], (gs.Blocks, FewRows, Tiled, Hopper))
            assert choose(problem, HOPPER, way, ALIGNED).config == way.kernel
            assert way.fields().items() >= each["config"].items()


def test_the_first_version_of_the_file_serves_calls(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_TUNING_FILE", str(SAMPLE))
    assert configs_used(lambda: check(*operands(M, K, N + 1), "cpu")) == [None]
    monkeypatch.setattr(cpu.CpuDevice, "identity", lambda self: Identity("cpu", "znver5, 2 threads", "LLVM 22.1"))
    assert configs_used(plain_call) == [
        cpu.Blocked(swapped=True, threads=2, pieces=2, block_n=32, block_m=24, block_k=64)
    ]


def test_an_entry_serves_every_epilogue_sign_and_zero_point(tuning_file, device):
    config = NARROW if device.name == "cpu" else BLOCKS
    file_away(tuning_file, config, device)
    a, b = on_device(device, *quantized_operands(M, K, N, per=("row", "column")))

    def calls():
        check(a, b, device, bias=random_bias(N), activation="relu", requantize=requantize_for(K))
        check(*on_device(device, *operands(M, K, N, dtypes=("int8", "uint8"))), device)

    assert configs_used(calls, device) == [config]
    assert configs_used(lambda: gs.Plan(a, b, config="untuned"), device) == [None]


def test_an_entry_is_for_one_layout(tuning_file):
    a, b = operands(M, K, N)
    configs = {layout: cpu.Blocked(block_m=6 * rows) for rows, layout in enumerate(("NN", "NT", "TN", "NP"), 1)}
    for layout, config in configs.items():
        file_away(tuning_file, config, workpiece=PLAIN._replace(layout=layout))
    calls = {
        "NN": lambda: check(a.reshape(4, 10, K), b, "cpu"),  # a batch that shares B is more rows
        "NT": lambda: check(a, column_major(b), "cpu"),
        "TN": lambda: check(column_major(a), b, "cpu"),
        "NP": lambda: check(a, column_major(b), "cpu", packed=True),
    }
    for layout, call in calls.items():
        assert configs_used(call) == [configs[layout]]
    assert configs_used(lambda: check(np.pad(a, [(0, 0), (0, 16)])[:, :K], b, "cpu")) == [configs["NN"]]

    unlike = [
        lambda: check(np.pad(a, [(0, 0), (0, 4)])[:, :K], b, "cpu"),
        lambda: check(a[::-1], b, "cpu"),
        lambda: check(column_major(a), column_major(b), "cpu"),
        lambda: check(a, b, "cpu", out=np.empty((N, M), np.int32).T),
        lambda: check_floats(*float_operands(M, K, N), "cpu"),
    ]
    for call in unlike:
        assert configs_used(call) == [None]


def test_config_wins(tuning_file):
    file_away(tuning_file, NARROW)
    assert configs_used(lambda: check(*operands(M, K, N), "cpu", config=cpu.Blocked())) == [cpu.Blocked()]


def test_sums_in_float16_are_never_tuned(tuning_file):
    file_away(tuning_file, cpu.Blocked(pieces=2), workpiece=PLAIN._replace(dtype="float16"))
    a, b = float_operands(M, K, N, dtype="float16")
    assert configs_used(lambda: gs.Plan(a, b)) == [cpu.Blocked(pieces=2)]
    assert configs_used(lambda: gs.Plan(a, b, accumulator="float16")) == [None]


def test_operands_in_acls_layouts_are_never_tuned(tuning_file, opencl_device):
    a, b = on_device(opencl_device, *operands(M, K, N))
    for layout in ("NN", "NT", "NP"):
        file_away(tuning_file, BLOCKS, opencl_device, PLAIN._replace(layout=layout))
    packed = gs.pack_rhs(b, gs.RhsLayout(2, 4, 1, True, True))
    assert configs_used(lambda: gs.Plan(a, packed), opencl_device) == [None]


def test_a_plan_and_a_repeated_call_notice_new_tuning(tuning_file, device):
    a, b = on_device(device, *operands(M, K, N, dtypes=("int8", "uint8")))
    plan, config, kind = gs.Plan(a, b), NARROW if device.name == "cpu" else BLOCKS, type(device)
    for call in (plan, gs.matmul):
        file_away(tuning_file, None, device)
        before = [call(a, b) for _ in range(3)]
        file_away(tuning_file, config, device)
        with mock.patch.object(kind, "tuned_product", autospec=True, side_effect=kind.tuned_product) as spy:
            for expected in before:
                assert_same_bits(call(a, b), gs.to_numpy(expected))
        assert [each.args[2] for each in spy.call_args_list] == [config]


@pytest.mark.parametrize(
    "changes",
    [
        {"config": {"kernel": "Winograd"}},
        {"config": {"kernel": "Blocked", "unroll": 4}},
        {"config": {"kernel": "Blocked", "block_n": -1}},
        {"config": {"kernel": "Blocked", "block_n": 1.5}},
        {"config": {"kernel": "Blocked", "swapped": "no"}},
        {"config": {"kernel": "Blocked", "pieces": 9}},
        {"config": {"kernel": "Tiny"}},
        {"config": {"kernel": ["Blocked"]}},
        {"config": "Blocked"},
        {"config": None},
        {"driver": "LLVM 1.0"},
        {"device": "another"},
        {"m": [M]},
    ],
    ids=str,
)
def test_an_entry_that_does_not_fit_leaves_the_heuristic(tuning_file, changes):
    write(tuning_file, 7, {}, entry(fields_of(NARROW)) | changes)
    assert configs_used(plain_call) == [None]


@pytest.mark.parametrize("when", ["building", "launching"])
def test_a_config_that_fails_leaves_the_heuristic(tuning_file, when):
    def fail(*_):
        raise gs.DeviceError("out of resources")

    file_away(tuning_file, NARROW)
    with mock.patch.object(cpu.CpuDevice, "tuned_product", side_effect=fail if when == "building" else [fail]) as spy:
        plain_call()
        plain_call()
    assert spy.call_count == 1


def test_a_start_that_is_not_aligned_leaves_the_heuristic(tuning_file, opencl_device):
    file_away(tuning_file, BLOCKS, opencl_device)
    a, b = operands(M, K, N, dtypes=("int8", "uint8"))
    shifted = gs.to_device(np.append(a[0, :1], a), opencl_device)[1:].reshape(M, K)
    with mock.patch("gemmsmith.kernels.gpu.schedule.choose", side_effect=choose) as spy:
        assert_same_bits(gs.matmul(shifted, gs.to_device(b, opencl_device)), reference.matmul(a, b))
    assert spy.call_args.args[2:] == (None, StartsAligned(a=False))


def test_a_way_cuts_k_as_exactness_and_accuracy_need():
    deep = 200_000
    assert choose(product_of(8, deep, 8), AMPERE, Way(Tiled()), ALIGNED).piece_k <= 1 << 15
    floats = float_product_of(8, deep, 8, ("float32", "float32"))
    for kernel in (gs.Blocks(2, 2, 4), Tiled(portable=True)):
        assert choose(floats, AMPERE, Way(kernel), ALIGNED).piece_k <= 1 << 13


@pytest.mark.parametrize(
    ("gpu", "way"),
    [
        (AMPERE, Way(Hopper(), copy_b="along_k")),
        (HOPPER, Way(Hopper())),  # B would have to be turned
        (HOPPER, Way(FewRows())),
        (HOPPER, Way(Tiled(), copy_a="parts")),
        (HOPPER, Way(Tiled(256, 256, 256))),
    ],
)
def test_a_way_that_cannot_run_is_refused(gpu, way):
    with pytest.raises(ValueError, match="does not fit"):
        choose(product_of(512, 512, 512, "NN"), gpu, way, ALIGNED)


def test_rewriting_keeps_what_is_not_understood(tuning_file):
    strangers = [7, {"kind": "convolution"}, entry({"kernel": "Winograd"}), entry(None, driver="older")]
    write(tuning_file, *strangers, entry(None, note="mine"), comment={"é": [1.5]})
    tuning_file.chmod(0o640)
    file_away(tuning_file, NARROW)
    assert json.loads(tuning_file.read_text()) == {
        "version": 1,
        "entries": [*strangers, entry(fields_of(NARROW), note="mine")],
        "comment": {"é": [1.5]},
    }
    assert tuning_file.stat().st_mode & 0o777 == 0o640
    assert configs_used(plain_call) == [NARROW]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (SAMPLE.read_bytes()[:500], "damaged"),
        (b"\xff\xfe\xfd", "damaged"),
        (b"[]", "damaged"),
        (b'{"name": "another program\'s"}', "damaged"),
        (b'{"version": 1, "entries": {}}', "damaged"),
        (b'{"version": 2, "entries": []}', "version 2.*upgrade"),
    ],
    ids=range(6),
)
def test_a_damaged_or_newer_file_is_reported_and_left(tuning_file, content, complaint):
    write(tuning_file)
    tuning_file.write_bytes(content)
    with warnings.catch_warnings(record=True, action="always") as caught:
        plain_call()
        check(*operands(M + 1, K, N), "cpu")
    assert [str(tuning_file) in str(each.message) for each in caught] == [True]
    with pytest.raises(ValueError, match=complaint):
        gs.tune((M, N, K))
    with pytest.raises(ValueError, match=complaint):
        file_away(tuning_file, NARROW)
    assert tuning_file.read_bytes() == content
    assert list(tuning_file.parent.iterdir()) == [tuning_file]


@pytest.mark.parametrize("content", ["", "\r\n", "{}"])
def test_an_emptied_file_has_no_entries(tuning_file, content):
    write(tuning_file)
    tuning_file.write_text(content)
    file_away(tuning_file, NARROW)
    assert tuned.file.read(tuning_file) == {"version": 1, "entries": [entry(fields_of(NARROW))]}


def test_a_file_in_a_home_that_does_not_exist_leaves_the_heuristic(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_TUNING_FILE", "~no-such-user/tuning.json")
    assert configs_used(plain_call) == [None]


def _write_many(path, writer, barrier):
    device = gs.device("cpu")
    barrier.wait()
    for k in range(1, 21):
        tuned.store(path, device, PLAIN._replace(m=writer, k=k), NARROW, {})


def test_writers_at_the_same_time_lose_nothing(tuning_file, tmp_path):
    write(tuning_file)
    (link := tmp_path / "link.json").symlink_to(tuning_file)
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    writers = [context.Process(target=_write_many, args=(*x, barrier)) for x in ((tuning_file, 1), (link, 2))]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len({(each["m"], each["k"]) for each in tuned.file.read(tuning_file)["entries"]}) == 40
    assert link.is_symlink()


def test_the_default_file_is_data_and_not_cache(monkeypatch):
    monkeypatch.delenv("GEMMSMITH_TUNING_FILE")
    monkeypatch.delenv("GEMMSMITH_CACHE_DIR")
    assert not tuned.file.default_path().is_relative_to(gs.cache.directory())


def test_importing_gemmsmith_does_not_import_the_tuner():
    code = "import sys, gemmsmith; print([x for x in sys.modules if x.startswith(('gemmsmith.tun', 'filelock'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
