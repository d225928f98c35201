"""The kernel cache. A new owner stands for a new process, with nothing in memory."""

import pytest
from support import in_fresh_process, operands

import gemmsmith as gs
from gemmsmith import cache


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path / "kernels"))

    def fetch(built, source="source", options="-O2", target="cpu", owner=None):
        """What is loaded when compiling would give `built`."""
        return cache.kernel(source, options, target, lambda: built, bytes.decode, owner or object())

    return fetch


def test_a_kernel_is_built_once(fetch):
    assert [fetch(b"first"), fetch(b"second")] == ["first", "first"]


def test_memory_is_asked_before_the_disk(fetch):
    owner = object()
    fetch(b"first", owner=owner)
    (entry,) = cache.directory().iterdir()
    entry.unlink()
    assert fetch(b"second", owner=owner) == "first"


@pytest.mark.parametrize("part", ["source", "options", "target"])
def test_each_part_of_the_key_counts(fetch, part):
    fetch(b"first")
    assert fetch(b"second", **{part: "other"}) == "second"


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"!"])
def test_a_damaged_entry_is_built_again(fetch, damage):
    fetch(b"first")
    (entry,) = cache.directory().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(b"second"), fetch(b"third")] == ["second", "second"]


def test_a_failed_write_leaves_no_entry_and_no_error(fetch, monkeypatch):
    def disk_full(path, content):
        with path.open("wb") as file:
            file.write(content[:40])
        raise OSError("No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", disk_full)
    assert fetch(b"a binary that is cut short") == "a binary that is cut short"
    assert list(cache.directory().iterdir()) == []


def multiply_and_list_the_cache(device):
    result = gs.matmul(*operands(9, 20, 11), device=device)
    return result.tolist(), {entry.name: entry.stat().st_ino for entry in cache.directory().iterdir()}


@pytest.mark.usefixtures("fetch")
def test_a_second_process_runs_what_the_first_compiled(device):
    result, entries = in_fresh_process(multiply_and_list_the_cache, device.name)
    assert entries
    assert in_fresh_process(multiply_and_list_the_cache, device.name) == (result, entries)
