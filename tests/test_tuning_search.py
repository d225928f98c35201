"""The search, on timings that the tests make up, and the spaces that it searches."""

import random
from dataclasses import replace
from itertools import count

import pytest
from floats import check_floats, float_operands
from problems import float_product_of, product_of
from support import check, quantized_operands, random_bias, requantize_for
from test_gpu_choices import ALIGNED, GPUS

import gemmsmith as gs
from gemmsmith import cpu
from gemmsmith.api.matmul import problem_of
from gemmsmith.backend import Space
from gemmsmith.bench import Outcome
from gemmsmith.kernels.gpu.choice import Way
from gemmsmith.kernels.gpu.schedule import Schedule, choose
from gemmsmith.kernels.gpu.space import GpuSpace
from gemmsmith.tuning.search import MODES, Search

HEURISTIC = 50


class Line(Space):
    """Configs are the numbers from 0 to 99."""

    heuristic = HEURISTIC

    def seeds(self, is_wide):
        return list(range(100)) if is_wide else [HEURISTIC, 100, *range(45, 56)]

    def neighbours(self, config):
        return [config - 1, config + 1]

    def fingerprint(self, config):
        return config if 0 <= config < 100 else None


class PretendRig:
    batch_size = 3

    def __init__(self, seconds, faults=None, seconds_as_calls=None):
        self._seconds, self._faults, self._as_calls = seconds, faults or {}, seconds_as_calls
        self.replays, self.checked = seconds_as_calls is not None, []

    def prepare(self, configs):
        pass

    def check(self, config):
        self.checked.append(config)
        return Outcome(self._faults.get(config, "right"))

    def time(self, configs, rounds, as_calls=False):
        assert all(each in self.checked and each not in self._faults for each in configs)
        seconds = self._as_calls if as_calls else self._seconds
        return [[seconds(HEURISTIC if each == "untuned" else each) for _ in range(rounds)] for each in configs]


def search(rig, mode="normal", earlier=None, has_time=lambda: True):
    found = Search(Line(), rig, has_time, lambda tried: None)
    found.run(MODES[mode], earlier)
    assert len(set(rig.checked)) == len(rig.checked)
    return found


def two_valleys(config):
    return 1 if config == 5 else 2 + abs(config - 63) / 10


@pytest.mark.parametrize(("mode", "winner"), [("rapid", 51), ("normal", 63), ("exhaustive", 5)])
def test_each_mode_goes_further(mode, winner):
    found = search(PretendRig(two_valleys), mode)
    assert found.verdict() == (winner, two_valleys(HEURISTIC), two_valleys(winner))
    assert not {HEURISTIC, 100} & found.outcomes.keys()


def test_a_short_search_keeps_what_a_long_one_found():
    assert search(PretendRig(two_valleys), "rapid", earlier=5).verdict().config == 5
    assert search(PretendRig(two_valleys), "rapid", earlier=20).verdict().config == 51


@pytest.mark.parametrize("status", ["wrong", "failed"])
def test_a_faulty_config_is_neither_timed_nor_kept(status):
    found = search(PretendRig(two_valleys, {5: status}), "exhaustive")
    assert (found.verdict().config, found.outcomes[5].status) == (63, status)
    with pytest.raises(gs.DeviceError, match=status):
        search(PretendRig(two_valleys, {"untuned": status}))


def test_noise_is_seldom_taken_for_a_gain():
    rng = random.Random(0)
    verdicts = [search(PretendRig(lambda config: rng.lognormvariate(0, 0.1))).verdict() for _ in range(200)]
    assert sum(each.config is not None for each in verdicts) <= 4
    assert all(each.tuned_seconds <= each.untuned_seconds for each in verdicts)


def test_a_gain_is_found_through_noise():
    rng = random.Random(0)
    found = search(PretendRig(lambda config: rng.lognormvariate(0, 0.05) * (0.8 if config == 47 else 1)))
    assert found.verdict().config == 47


def test_a_gain_in_replay_that_slows_plain_calls_is_refused():
    rig = PretendRig(two_valleys, seconds_as_calls=lambda config: 9 if config == 5 else 4)
    assert search(rig, "exhaustive").verdict().config == 63


def test_the_search_stops_with_its_time():
    assert len(search(PretendRig(two_valleys), "exhaustive", has_time=lambda: False).outcomes) == 1
    looks = count()
    assert 1 < len(search(PretendRig(two_valleys), "exhaustive", has_time=lambda: next(looks) < 10).outcomes) < 10


def fitting(space, configs):
    return list({key: each for each in configs if (key := space.fingerprint(each))}.values())


@pytest.mark.parametrize("is_float", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_configs_of_the_cpu_are_right(is_float, packed):
    m, k, n, rng = 53, 333, 141, random.Random(0)
    a, b = float_operands(m, k, n) if is_float else quantized_operands(m, k, n, per=("row", "column"))
    stages = {"bias": random_bias(n, "float32")} if is_float else {"requantize": requantize_for(k)}
    space = gs.device("cpu").space(problem_of(a, gs.pack_rhs(b) if packed else b, **stages))
    seeds = fitting(space, space.seeds(True))
    configs = fitting(space, seeds + [near for each in rng.sample(seeds, 5) for near in space.neighbours(each)])
    assert {type(each) for each in configs} == {cpu.Blocked, *[cpu.FewRows] * (not packed)}
    assert len(configs) > 20
    for config in rng.sample(configs, 20):
        (check_floats if is_float else check)(a, b, "cpu", packed=packed, config=config, **stages)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (cpu.Blocked(pieces=17), "at most 16"),
        (cpu.Blocked(block_m=4096, block_n=4096), "do not fit"),
    ],
)
def test_sizes_that_the_cpu_cannot_take_are_refused(config, complaint):
    with pytest.raises(ValueError, match=complaint):
        gs.device("cpu").check(product_of(4096, 4096, 4096), config)


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_gpus_space_goes_beyond_the_heuristic_and_fits(name, dtype):
    gpu, sizes = GPUS[name], (169, 1729, 192)
    problem = product_of(*sizes, "NN") if dtype == "int8" else float_product_of(*sizes, (dtype, dtype), "NN")
    space = GpuSpace(problem, gpu)
    assert choose(problem, gpu, space.heuristic, ALIGNED).config == choose(problem, gpu, None, ALIGNED).config
    narrow, wide = ({each.kernel for each in space.seeds(is_wide)} for is_wide in (False, True))
    assert narrow < wide
    assert gs.Blocks in map(type, narrow)
    for way in fitting(space, random.Random(0).sample(space.seeds(True), 8) + space.neighbours(space.heuristic)):
        assert Way.read(way.fields(), [type(way.kernel)]) == way
        assert all(run.source.local_bytes <= gpu.local_bytes for run in Schedule(problem, gpu, way, ALIGNED).runs)


def test_without_local_memory_the_search_walks_from_the_heuristics_blocks():
    space = GpuSpace(product_of(169, 1729, 192), replace(GPUS["no tensor cores"], has_fast_local_memory=False))
    start = space.heuristic.fields()
    changes = [{name for name, value in each.fields().items() if value != start[name]} for each in space.seeds(False)]
    assert all(names in changes for names in ({"m0"}, {"n0"}, {"k0"}, {"down", "across"}, {"reshape"}, {"pieces"}))


def test_a_way_with_copies_and_pieces_is_right(gpu_device):
    from gemmsmith.kernels.gpu.tiled import Tiled

    way = Way(Tiled(16, 32, 64, 1, 2), pieces=2, copy_b="along_k")
    check_floats(*float_operands(21, 300, 40), gpu_device, config=way)
