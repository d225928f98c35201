"""The conditions under which a CUDA shortcut takes a tensor. They read only what a CPU tensor has too."""

import warnings

import pytest
from support import require

from gemmsmith.arrays.pytorch import CUDA_TENSORS

torch = require("torch")


def condition_for(**examples):
    namespace = {}

    def constant(value):
        namespace[name := f"constant{len(namespace)}"] = value
        return name

    source = CUDA_TENSORS.all_alike(examples, constant)

    def holds(**tensors):
        try:
            return eval(source, namespace, tensors)
        except RuntimeError:
            return False

    return holds


OTHERS = {
    "shape": lambda: torch.ones(3, 4),
    "rank": lambda: torch.ones(1, 4, 4),
    "empty": lambda: torch.ones(0, 4),
    "transposed": lambda: torch.ones(4, 4).mT,
    "padded": lambda: torch.ones(4, 5)[:, :4],
    "broadcast": lambda: torch.ones(4).expand(4, 4),
    "dtype": lambda: torch.ones(4, 4, dtype=torch.int32),
    "device": lambda: torch.ones(4, 4, device="meta"),
    "needs grad": lambda: torch.ones(4, 4, requires_grad=True),
    "lazily negated": lambda: torch._neg_view(torch.ones(4, 4)),
    "sparse": lambda: torch.ones(4, 4).to_sparse(),
    "compressed": lambda: torch.ones(4, 4).to_sparse_csr(),
    "subclass": lambda: torch.nn.Parameter(torch.ones(4, 4), requires_grad=False),
    "not a tensor": lambda: torch.ones(4, 4).numpy(),
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_difference_is_seen(name):
    holds = condition_for(x=torch.ones(4, 4), y=torch.ones(4, 4))
    with warnings.catch_warnings(action="ignore"):
        other = OTHERS[name]()
    assert not holds(x=torch.ones(4, 4), y=other)
    assert not holds(x=other, y=torch.ones(4, 4))


def test_like_tensors_pass_in_any_mode():
    holds, x = condition_for(x=torch.ones(4, 4), y=torch.ones(4, 4)), torch.zeros(4, 4)
    assert holds(x=x, y=torch.zeros(5, 4)[1:])
    assert holds(x=x, y=x)
    with torch.inference_mode():
        assert holds(x=x, y=torch.zeros(4, 4))


def test_a_tensor_that_needs_grad_passes_only_without_autograd():
    x = torch.ones(4, requires_grad=True)
    with torch.no_grad():
        holds = condition_for(x=x)
        assert holds(x=x)
    assert not holds(x=x)
