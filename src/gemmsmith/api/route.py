"""From the signature of a call to the kernels that serve it. All of a product's checks are here."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.api.finish import narrow, require_waiting
from gemmsmith.api.folding import folded
from gemmsmith.api.operands import Operand, check_pairing
from gemmsmith.api.results import ResultKeywords, prefixed
from gemmsmith.api.sites import locate
from gemmsmith.api.sweeps import access, copy_into
from gemmsmith.arrays import NUMPY, Signature
from gemmsmith.arrays.kind import CudaLibrary
from gemmsmith.backend import Device, Direct, Launch, Native
from gemmsmith.dtypes import FLOAT16, FLOAT32, INT32, INT64, DType, as_dtype, is_float, limits
from gemmsmith.errors import DeviceError
from gemmsmith.layout import Layout, broadcasts
from gemmsmith.parameters import UNIT_FACTORS
from gemmsmith.problem import Access, Product
from gemmsmith.sizes import power_of_two

UNTUNED = "untuned"
"""As `config=`, leaves the choice to the heuristic, whatever has been tuned."""

_INT32_MAX = limits(INT32)[1]
_BYTE_REACH = 255  # of weights whose zero points lie within their dtype


class _Variant(NamedTuple):
    """What a launch depends on that only a call's values and addresses show."""

    into_out: bool
    wide_product: bool = False
    wide_sum: bool = False
    bias_room: int = 0
    has_far_zero_points: bool = False


class Route:
    """One kind of call, checked and ready to run. It holds no operand."""

    def __init__(
        self,
        a: Operand,
        b: Operand,
        keywords: ResultKeywords,
        out: Layout | None,
        device: object,
        config: object,
        accumulator: object,
    ):
        a.check("a")
        b.check("b")
        check_pairing(a, b)
        self.a, self.b, self.keywords, self.out = a, b, keywords, out
        self.config, self._may_be_tuned = None if config == UNTUNED else config, config is None
        self._measure(a.layout.shape, b.layout.shape)
        self.is_float, self.sums_in_half = is_float(a.layout.dtype), _sums_in_half(accumulator, a.layout.element)
        if self.is_float:
            self.dtype, leading = keywords.checked_float_dtype(self.shape, a.layout.element), UNIT_FACTORS.spec.layouts
        else:
            default = FLOAT32 if a.is_quantized or b.is_quantized else INT32
            self.dtype, leading = keywords.checked_dtype(self.shape, default), prefixed("a_", a.spec)
        keywords.check_columns(self.n)
        self.parameters = leading | prefixed("b_", b.spec) | keywords.layouts
        if out is not None:
            self._check_out(out)
        others = self.parameters | ({} if out is None else {"out": out})
        plain, packed = (
            {name: x.layout for name, x in (("a", a), ("b", b)) if bool(x.packed_for) == wanted}
            for wanted in (False, True)
        )
        self.site = site = locate(device, plain, others, packed, a.origin if a.packed_for else None)
        self.device = site.device
        self.moves_operands = site.moves(a.layout) or site.moves(b.layout)
        self.writes_out = out is not None and not site.moves(out)
        self.delivers_as_is = site.kind.takes_natives and site.kind.on_host == (self.device.place is None)
        is_one_library = isinstance(a.layout.kind, CudaLibrary) and b.layout.kind is a.layout.kind
        self.may_have_shortcut = is_one_library and not (a.packing or b.packing)
        self._launches: dict[tuple[Any, ...], Launch] = {}
        self.device.check(self._problem(_Variant(self.writes_out)), self.config)

    def _measure(self, a: tuple[int, ...], b: tuple[int, ...]) -> None:
        self.m, self.k = (1, *a)[-2:]
        depth, self.n = b[-2:] if len(b) > 1 else (b[0], 1)
        if depth != self.k:
            raise ValueError(
                f"a has shape {a} and b has shape {b}: a's {self.k} columns do not match b's {depth} rows; "
                "b must be (K, N), so one of them may need transposing"
            )
        pairs = list(zip_longest(reversed(a[:-2]), reversed(b[:-2]), fillvalue=1))
        self.batch = tuple(y if x == 1 else x for x, y in reversed(pairs))
        if not broadcasts(b[:-2], self.batch):
            raise ValueError(
                f"a has shape {a} and b has shape {b}: their batch axes do not broadcast; make each equal, or 1"
            )
        self.has_rows, self.has_columns = len(a) > 1, len(b) > 1
        self.shape = self.batch + (self.m,) * self.has_rows + (self.n,) * self.has_columns

    def _check_out(self, out: Layout) -> None:
        if out.shape != self.shape:
            raise ValueError(f"out has shape {out.shape}; pass an array of the result's shape, {self.shape}")
        if out.element != self.dtype:
            raise TypeError(f"out is {out.dtype}, but the result is {self.dtype}; change out or out_dtype")
        if out.may_repeat_elements():
            raise ValueError(f"out overlaps itself (strides {out.strides}); pass an array with distinct elements")

    def _over_result(self, name: str, layout: Layout) -> Access:
        """For an array that broadcasts to the result, which lacks the axis that a 1-D operand lacks."""
        each = access(name, layout, len(self.shape))
        batch, rest = each.strides[: len(self.batch)], list(each.strides[len(self.batch) :])
        column = rest.pop() if self.has_columns else 0
        return replace(each, strides=(*batch, rest.pop() if self.has_rows else 0, column))

    def _problem(self, variant: _Variant) -> Product:
        dtype = self._stored_dtype(variant.wide_sum)
        rank = len(self.batch) + 2
        fresh = Layout(self.shape, (0,) * len(self.shape), dtype, NUMPY, self.device.place).densified()
        out = self._over_result("out", self.out if self.out is not None and variant.into_out else fresh)
        a = access("a", self.site.fetched(self.a.layout), rank)
        b = access("b", self.site.fetched(self.b.layout), rank)
        if not self.has_columns:
            b = b.transposed()
        inputs = [
            self._over_result(name, layout) if name == "bias" else access(name, layout, rank)
            for name, layout in self.parameters.items()
        ]
        narrow = FLOAT32 if self.is_float else INT32
        product_dtype, biased_dtype = (INT64 if wide else narrow for wide in (variant.wide_product, variant.wide_sum))
        problem = Product(
            self.batch,
            self.m,
            self.n,
            self.k,
            out,
            a,
            b,
            tuple(inputs),
            self.keywords.epilogue(product_dtype, biased_dtype, dtype),
            packed=self.b.packed_for is not None and not self.b.packing,
            a_offset=self.a.spec.nonzero,
            b_offset=self.b.spec.nonzero,
            bias_room=variant.bias_room,
            has_far_zero_points=variant.has_far_zero_points,
            sums_in_half=self.sums_in_half,
            packings=(self.a.packing, self.b.packing) if self.device.reads_packings else (None, None),
        )
        if self.a.packing and self.a.packing.as_3d and not problem.shares_weights:
            raise ValueError(
                f"a was packed as 3D, so its planes must share one b, but b has shape {self.b.layout.shape}; "
                "pass b[:, None] to pair b with a's first axis"
            )
        return folded(problem)

    def _stored_dtype(self, wide_sum: bool) -> DType:
        """An int32 result that the bounds cannot clear is computed wide, and then checked."""
        return INT64 if wide_sum and self.dtype == INT32 else self.dtype

    def prepare(self, term_reach: int, bias_reach: int, into_out: bool) -> tuple[Launch, bool]:
        """The launch for terms and a bias of at most these magnitudes, and whether its result needs a check."""
        bound = 0 if self.is_float else term_reach * self.k
        wide_sum = bound + bias_reach > _INT32_MAX and not self.is_float
        needs_check = wide_sum and self.dtype == INT32
        if needs_check:
            require_waiting(self.device, INT32)
        # Rounded down, so that few bounds need a launch of their own.
        bias_room = power_of_two(max(_INT32_MAX - bound, 0) + 1) // 2 if wide_sum else 0
        is_far = self.is_float and term_reach > _BYTE_REACH
        key = into_out and not needs_check, bound > _INT32_MAX, wide_sum, bias_room, is_far  # cheaper than a _Variant
        if key not in self._launches:
            self._launches[key] = _do_nothing if 0 in self.shape else self._launch(key)
            if needs_check:  # so that a plan has compiled these too
                narrow(self.device, self.device.upload(np.zeros(2, INT64)), self.device.empty((2,), INT32))
        return self._launches[key], needs_check

    def _launch(self, key: tuple[Any, ...]) -> Launch:
        """A tuned config gives way to the heuristic unless it fits this call, compiles, and launches."""
        device, launches, problem = self.device, self._launches, self._problem(_Variant(*key))
        tuned = _tuned_launch(device, problem) if self._may_be_tuned else None
        if tuned is None:
            return device.product(problem, self.config)

        def first_launch(arrays: tuple[Native, ...]) -> None:
            try:
                tuned(arrays)
                launches[key] = tuned
            except (DeviceError, MemoryError):
                launches[key] = device.product(problem, None)
                launches[key](arrays)

        return first_launch

    def prepared_problems(self) -> list[Product]:
        return [self._problem(_Variant(*key)) for key in self._launches]

    def least_reach(self, term_reach: int) -> int:
        """The launch for a reach serves smaller ones too, down to this."""
        return _BYTE_REACH + 1 if self.is_float and term_reach > _BYTE_REACH else 0

    def direct(self, term_reach: int, bias_reach: int) -> Direct | None:
        """The device's quicker way into the launch, for a call that is nothing but that launch."""
        if self.moves_operands or self.writes_out != (self.out is not None) or 0 in (*self.shape, self.k):
            return None
        launch, needs_check = self.prepare(term_reach, bias_reach, self.writes_out)
        return None if needs_check else self.device.direct(launch)

    def run(self, arrays: tuple[Native, ...], term_reach: int, bias_reach: int, out: Native | None) -> Native:
        """Compute from `(a, b, *parameters)`. Returns the result on the device, which may be `out` itself."""
        device = self.device
        if self.moves_operands:
            a, b, *parameters = arrays
            arrays = (self.site.fetch(a, self.a.layout), self.site.fetch(b, self.b.layout), *parameters)
        into_out = self.writes_out and not device.may_overlap(out, arrays)
        launch, needs_check = self.prepare(term_reach, bias_reach, into_out)
        if needs_check:
            wide = device.empty(self.shape, INT64)
            launch((wide, *arrays))
            return narrow(device, wide, out if self.writes_out else device.empty(self.shape, INT32))
        result = out if into_out else device.empty(self.shape, self.dtype)
        launch((result, *arrays))
        return copy_into(device, out, result) if self.writes_out and not into_out else result


def _tuned_launch(device: Device, problem: Product) -> Launch | None:
    from gemmsmith import tuned  # here, so that importing gemmsmith does not wait for it

    if (config := tuned.config_for(device, problem)) is not None:
        with suppress(ValueError, DeviceError):
            device.check(problem, config)
            return device.tuned_product(problem, config)
    return None


def _sums_in_half(accumulator: object, operands: DType) -> bool:
    if accumulator is None:
        return False
    if not is_float(operands):
        raise ValueError(f"accumulator is {accumulator!r}, but 8-bit products always sum exactly; leave it out")
    in_half = as_dtype(accumulator, "accumulator", (FLOAT32, FLOAT16)) == FLOAT16
    if in_half and operands != FLOAT16:
        raise ValueError(f"accumulator is float16, which would narrow {operands} operands; leave it out")
    return in_half


def _do_nothing(arrays: tuple[Native, ...]) -> None:
    """The launch for an empty result."""


@lru_cache(maxsize=1024)
def find_route(
    a: tuple[Any, ...],
    b: tuple[Any, ...],
    keywords: tuple[Any, ...],
    out: Signature | None,
    device: Any,
    config: Any,
    accumulator: Any,
) -> Route:
    layout = None if out is None else Layout.of(out)
    return Route(Operand(*a), Operand(*b), ResultKeywords(*keywords), layout, device, config, accumulator)
