"""`gs.tune` and `gemmsmith tune`, from their arguments to the file."""

import json
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from floats import check_floats, float_operands, weights
from problems import product_of
from support import check, quantized_operands
from test_tuning_file import configs_used

import gemmsmith as gs
from gemmsmith import cache, cpu, tuned
from gemmsmith.bench import Recipe, Shape
from gemmsmith.cli import main
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned
from gemmsmith.tuning import compilers, rig, search, tuner
from gemmsmith.tuning.shape_list import expand, read_csv

pytestmark = pytest.mark.usefixtures("tuning_file")

SHAPE = M, N, K = 40, 72, 300


@pytest.fixture
def all_beat_untuned(monkeypatch):
    def time(self, configs, rounds, as_calls=False):
        return [[2e-6 if config == "untuned" else 1e-6] * rounds for config in configs]

    monkeypatch.setattr(rig.Rig, "time", time)
    monkeypatch.setitem(search.MODES, "rapid", search.MODES["rapid"]._replace(seeds=2))


def filed(path):
    return [(each["m"], each["layout"]) for each in tuned.file.read(path)["entries"]]


def test_tuning_with_real_timings(device, tuning_file, monkeypatch):
    monkeypatch.setitem(search.MODES, "rapid", search.MODES["rapid"]._replace(seeds=2, seconds=600))
    (found,) = gs.tune(SHAPE, layout="NT", device=device, mode="rapid")
    assert (found.shape, found.layout) == ((*SHAPE, 1), "NT")
    assert 0 < found.tuned_seconds <= found.untuned_seconds
    assert [each.status for each in found.trials.values()] == ["right"] * 2
    assert filed(tuning_file) == [(M, "NT")]


@pytest.mark.usefixtures("all_beat_untuned")
def test_the_usual_calls_use_what_was_found():
    found = {each.layout: each for each in gs.tune([SHAPE], dtype=np.uint8, mode="rapid")}
    assert list(found) == ["NN", "NT", "NP"]
    for layout, each in found.items():
        a, b = quantized_operands(M, K, N, layout=layout.replace("P", "T"))
        assert each.speedup == 2
        assert configs_used(lambda: check(a, b, "cpu", packed="P" in layout)) == [each.config]  # noqa: B023


@pytest.mark.usefixtures("all_beat_untuned")
@pytest.mark.parametrize("weight_only", [False, True])
def test_a_named_file_serves_this_process(tuning_file, tmp_path, weight_only):
    a, b = float_operands(M, K, N, dtype="float16")
    path = tmp_path / "new" / "mine.json"
    (found,) = gs.tune(SHAPE, dtype="float16", weight_only=weight_only, layout="nn", mode="rapid", file=path)
    assert configs_used(lambda: check_floats(a, weights(K, N) if weight_only else b, "cpu")) == [found.config]
    assert found.config is not None
    assert path.exists()
    assert not tuning_file.exists()


def test_a_config_that_writes_nothing_or_fails_is_caught(monkeypatch):
    device = gs.device("cpu")
    bench = rig.Rig(device, Recipe().workload(Shape(1, M, N, K)), compilers.Compilers(device))
    assert bench.check(cpu.Blocked()).status == "right"
    assert bench.check(cpu.Tiny()).status == "failed"
    monkeypatch.setattr(cpu.CpuDevice, "product", lambda *_: lambda arrays: None)
    assert bench.check(cpu.FewRows()).status == "wrong"


@pytest.mark.usefixtures("all_beat_untuned")
def test_an_interrupt_keeps_the_finished_shapes_and_the_best_so_far(tuning_file, monkeypatch, capsys):
    real, checks = rig.Rig.check, count(1)

    def interrupted(self, config):
        if next(checks) == 6:  # the second shape's second config
            raise KeyboardInterrupt
        return real(self, config)

    monkeypatch.setattr(rig.Rig, "check", interrupted)
    assert (
        main(
            [
                "tune",
                "-s",
                "40x72x300",
                "-s",
                "41x72x300",
                "-s",
                "42x72x300",
                "--layout",
                "NN",
                "--mode",
                "rapid",
                "--json",
            ]
        )
        == 130
    )
    assert [len(each["trials"]) for each in json.loads(capsys.readouterr().out)["results"]] == [2, 1]
    assert filed(tuning_file) == [(40, "NN"), (41, "NN")]
    assert all(each["config"] for each in tuned.file.read(tuning_file)["entries"])


@pytest.mark.usefixtures("all_beat_untuned")
@pytest.mark.parametrize(("owner", "step"), [(search.Search, "verdict"), (tuned, "store")], ids=["timing", "filing"])
def test_an_interrupt_after_the_search_keeps_its_winner(tuning_file, monkeypatch, owner, step):
    def interrupted(*_):
        monkeypatch.setattr(owner, step, real)
        raise KeyboardInterrupt

    real = getattr(owner, step)
    monkeypatch.setattr(owner, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        gs.tune(SHAPE, mode="rapid")
    (entry,) = tuned.file.read(tuning_file)["entries"]
    assert (entry["layout"], entry["untuned_us"], entry["tuned_us"]) == ("NN", 2, 1)


def test_a_lock_that_cannot_be_taken_is_refused_before_any_work(tuning_file, monkeypatch):
    Path(f"{tuning_file}.lock").mkdir(parents=True)
    monkeypatch.delattr(tuner.Tuner, "run")
    with pytest.raises(OSError, match=r"cannot write .*tuning\.json\.lock"):
        gs.tune(SHAPE)


@pytest.mark.usefixtures("all_beat_untuned")
def test_the_budget_is_shared_and_what_it_does_not_reach_is_named(monkeypatch):
    class Clock:
        """Each check takes a second."""

        now = 0

        def monotonic(self):
            return self.now

    def slow(self, config):
        clock.now += 1
        return real(self, config)

    clock, real = Clock(), rig.Rig.check
    monkeypatch.setattr(tuner, "time", clock)
    monkeypatch.setattr(rig.Rig, "check", slow)
    assert [len(each.trials) for each in gs.tune(SHAPE, mode="exhaustive", seconds=12)] == [3, 3, 3]
    with pytest.warns(RuntimeWarning, match="before 1 of 3 products, from 1x40x72x300:NN:const on"):
        assert len(gs.tune(SHAPE, seconds=3)) == 2


def test_helpers_leave_kernels_in_the_cache(gpu_device, tmp_path, monkeypatch):
    monkeypatch.setattr(compilers, "helper_count", lambda: 2)
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path / "cache"))
    (run,) = Schedule(product_of(5, 6, 7), gpu_device.gpu, gs.Blocks(1, 3, 1), StartsAligned()).runs
    with closing(compilers.Compilers(gpu_device)) as helpers:
        helpers.compile([run.source, type(run.source)(**vars(run.source) | {"text": "not C"})])
    assert len(list(cache.directory().iterdir())) == 1
    gpu_device.launcher([run])
    assert len(list(cache.directory().iterdir())) == 1


@pytest.mark.usefixtures("all_beat_untuned")
def test_the_command_prints_a_table_and_how_to_use_its_file(tmp_path, capsys):
    (shapes := tmp_path / "shapes.csv").write_text("40,72,300\n")
    assert main(["tune", str(shapes), "--mode", "rapid", "--layout", "NT", "--file", str(tmp_path / "t.json")]) == 0
    out, err = capsys.readouterr()
    assert "40 72 300 1 NT 2.0 1.0 2.00x 2" in " ".join(out.split())
    assert f"GEMMSMITH_TUNING_FILE={tmp_path / 't.json'}" in err


@pytest.mark.usefixtures("all_beat_untuned")
def test_bench_stays_untuned():
    gs.tune(SHAPE, layout="NN", mode="rapid")
    assert configs_used(lambda: main(f"bench -s {M}x{N}x{K} --no-peers --seconds 0.001 --rounds 1".split())) == [None]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"shapes": []}, "no shapes"),
        ({"shapes": 7}, "shapes is 7"),
        ({"shapes": (4, 4)}, r"a shape is \(4, 4\)"),
        ({"shapes": [SHAPE, (4, 0, 4)]}, r"a shape is \(4, 0, 4\)"),
        ({"shapes": [(4, 4.5, 4)]}, "whole numbers"),
        ({"shapes": "absent.csv"}, "cannot read.*absent.csv"),
        ({"dtype": "float64"}, "dtype is float64"),
        ({"weight_only": True}, "float A"),
        ({"layout": "PN"}, "layout is 'PN'"),
        ({"layout": []}, "layout is"),
        ({"mode": "quick"}, "rapid, normal, exhaustive"),
        ({"seconds": 0}, "seconds is 0"),
        ({"seconds": float("nan")}, "seconds is nan"),
        ({"device": "tpu"}, "no device"),
        ({"file": "."}, "not a file"),
        ({"file": "~no-such-user/tuning.json"}, "home folder"),
    ],
    ids=str,
)
def test_bad_arguments_are_refused_before_any_work(arguments, complaint, tuning_file):
    with pytest.raises((ValueError, TypeError, gs.DeviceError), match=complaint):
        gs.tune(**{"shapes": SHAPE} | arguments)
    assert not tuning_file.exists()


def test_a_batch_is_also_tuned_as_the_rows_that_share_b():
    found = expand([(4, 5, 6, 3), np.array([12, 5, 6]), "7x8x9:TN:const"], "NT")
    assert list(map(str, found)) == ["3x4x5x6:NT", "1x12x5x6:NT", "1x7x8x9:TN:const"]


@pytest.mark.parametrize(
    "text",
    [
        "1,20,300,4\n5,6,7",
        "M,N,K,batch\n1,20,300,4\n5,6,7,1\n",
        "\ufeffm;n;k;Batch\r\n1;20;300;4\r\n;;;\r\n\r\n5;6;7;\r\n",
        "\ufeff1;20,0;300;4\r5;6;7;1;;\r",
        'Batch size, K, N, M, "layer, named"\n 4 , "300", 20.0, 1, "a, b"\n1,7,6,5\n',
        "sep=\t\nMy layers, 2 of them\n\n\tM\tN\tK\tB\n\t1\t20\t300\t4\n\t5\t6\t7\t1\n",
        "# M,N,K,batch\n1,20,300,4\n# the head\n5,6,7,1\n",
        "layer,M,N,K,batch\nfirst,1,20,300,4\nlast,5,6,7,1\nTotal,6,26,307,5\n",
    ],
    ids=range(8),
)
def test_a_csv_reads_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "shapes.csv").write_bytes(text.encode())
    assert read_csv(path) == [(1, 20, 300, 4), (5, 6, 7, 1)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("M,N,K\n1,2,3\n\n4,x,6\n", "line 4: N is 'x'"),
        ("1,2,3\n4,5\n", "line 2: K is missing"),
        ("1,2,3\n4,5,6,0\n", "line 2: batch is '0'"),
        ("1;2;3\n1.000;5;6\n", "line 2: M is '1.000'"),
        ("1,024,5,6\n", "line 1: N is '024'"),
        ("M,N,K\n1,2,3,4\n", "line 2 has 4 cells"),
        ("rows,columns,depth\n1,2,3\n", "line 1: M is 'rows'"),
        ("1,2,3\nM,N,K\n4,5,6\n", "line 2: the header"),
        ("M,N,K,m\n", "two columns"),
        ("M,N,K,layout\n1,2,3,NT\n", "layout cannot be a column"),
        ("#N/A,2,3\n1,2,3\n", "line 1: M is '#N/A'"),
        ("M,N,K\n", "no shapes"),
        ('M,N,K,name\n1,2,3,"conv\n4,5,6,fc\n', "line 2: a quote is never closed"),
        ("1\0,2,3", "not UTF-8"),
    ],
    ids=range(14),
)
def test_a_bad_row_is_named_before_any_tuning(tmp_path, tuning_file, capsys, text, complaint):
    (path := tmp_path / "shapes.csv").write_text(text)
    assert main(["tune", str(path)]) == 1
    assert complaint in capsys.readouterr().err
    assert not tuning_file.exists()


def test_the_example_has_both_networks():
    shapes = read_csv(Path(__file__).parent.parent / "examples" / "alexnet_googlenet.csv")
    assert (len(shapes), shapes[0], shapes[-1]) == (16, (3025, 96, 364, 1), (1, 1008, 1024, 1))
