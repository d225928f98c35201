"""What the interface needs from a backend."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.dtypes import DType
from gemmsmith.errors import DeviceError
from gemmsmith.packing import Packing
from gemmsmith.problem import Access, Product, Reshape, Sweep

# An array as a backend takes it. It has a `shape`; `arrays.inspect` tells its strides and dtype.
type Native = Any

# Runs a prepared problem on arrays laid out as that problem says. Any thread may call it.
type Launch = Callable[[tuple[Native, ...]], object]


class Peaks(NamedTuple):
    """The most that a device can do in a second."""

    operations: float  # multiplications and additions of bytes
    bytes: float  # read from or written to its memory


class Identity(NamedTuple):
    """What tuning holds for. These strings are stored, so their spelling must not change."""

    backend: str
    device: str
    driver: str


class Space(ABC):
    """The configs that a tuner may try for one product. Lists have the most promising first."""

    heuristic: object
    """The heuristic's own choice."""

    @abstractmethod
    def seeds(self, is_wide: bool) -> list[object]:
        """Where to start. A wide list goes beyond what the heuristic considers."""

    @abstractmethod
    def neighbours(self, config: Any) -> list[object]:
        """Those that differ from it by one step."""

    @abstractmethod
    def fingerprint(self, config: Any) -> Hashable:
        """The same for configs that run alike, and None for one that does not fit."""


def bits_of(scalar: np.ndarray) -> int:
    return int.from_bytes(scalar.tobytes(), sys.byteorder)


class Direct(NamedTuple):
    """A launch that takes numbers for its arrays: the `address` of each, or the bits of a host scalar.

    All arrays are of one `library`, and the matrices' addresses are multiples of `alignment`.
    """

    launch: Callable[[tuple[int, ...]], object]
    library: Any
    alignment: int
    address: Callable[[Native], int]
    allocator: Callable[[tuple[int, ...], DType], Callable[[], Native]]


class Device(ABC):
    """Somewhere to run. One object stands for one ordered queue of work, and is compared by identity."""

    name: str
    """What `device=` takes: "cpu", "opencl:0"."""

    description: str
    is_gpu: bool
    has_images: bool = False
    peaks: Peaks | None = None
    reads_packings = False  # whether its products take operands in ACL's layouts

    place: object
    """Where its arrays say that they live: None for host memory, a CUDA GPU's number, or an OpenCL queue."""

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name}: {self.description}>"

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"a device belongs to its process; store its name, {self.name!r}")

    def serving(self, kinds: Iterable[Any]) -> Device:
        """The device at the same place that works in order with these array libraries, and allocates from the first."""
        return self

    def direct(self, launch: Launch) -> Direct | None:
        """A quicker way into one of this device's products, if it has one."""
        return None

    def can_wait(self) -> bool:
        """False while work is being recorded and not run."""
        return True

    def constants(self, arrays: tuple[Native, ...], kept: dict[object, tuple[Native, ...]]) -> tuple[Native, ...]:
        """Parameters that never change, as a launch takes them. Uploads are remembered in `kept`."""
        if self not in kept:
            kept[self] = self._with_uploads(arrays, self.upload)
        return kept[self]

    @staticmethod
    def _with_uploads(arrays: tuple[Native, ...], upload: Callable[[np.ndarray], Native]) -> tuple[Native, ...]:
        """Host scalars go by value."""
        return tuple([upload(x) if x.shape and isinstance(x, np.ndarray) else x for x in arrays])

    @abstractmethod
    def release_memory(self) -> None:
        """Give back memory that is being kept for later results."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType) -> Native:
        """A new C-contiguous array."""

    @abstractmethod
    def upload(self, host: np.ndarray) -> Native:
        """A host array that is C-contiguous, or whose `mT` is, laid out alike on this device."""

    @abstractmethod
    def download(self, array: Native) -> np.ndarray:
        """An array in host memory."""

    @abstractmethod
    def may_overlap(self, out: Native, arrays: tuple[Native, ...]) -> bool:
        """False only if `out` certainly shares no memory with any of a launch's other arrays."""

    @abstractmethod
    def check(self, problem: Product, config: object) -> None:
        """Raise if `product` would refuse, without compiling. `config` is None or what the caller gave.

        Here alone, the result may be empty.
        """

    @abstractmethod
    def product(self, problem: Product, config: object) -> Launch:
        """Choose and compile the kernels for a problem that passed `check`."""

    def tuned_product(self, problem: Product, config: object) -> Launch:
        """As `product`, for a config that the caller did not ask for."""
        return self.product(problem, config)

    @abstractmethod
    def identity(self) -> Identity: ...

    @abstractmethod
    def space(self, problem: Product) -> Space: ...

    @abstractmethod
    def config_fields(self, config: Any) -> dict[str, Any]:
        """A config of a `Space`, as the tuning file holds it."""

    @abstractmethod
    def read_config(self, fields: Mapping[str, Any]) -> object:
        """The inverse. Raises ValueError or TypeError for a kernel, field or value that this version lacks."""

    @abstractmethod
    def sweep(self, problem: Sweep) -> Launch: ...

    @abstractmethod
    def pack(self, b: Native, batch: tuple[int, ...], k: int, n: int, access: Access) -> Native:
        """Snapshot each matrix of `b` as one row of a new `(count, bytes)` uint8 array.

        A row is a whole number of b's elements. `batch` and `access` are as in a `Product`.
        The layout depends only on the device, the dtype, k and n.
        """

    @abstractmethod
    def unpack(self, out: Native, packed: Native, batch: tuple[int, ...], k: int, n: int, access: Access) -> None:
        """Fill a dense array from what `pack` returned, which `access` walks as in a `Product`. No size is 0."""

    @abstractmethod
    def reshape(self, problem: Reshape) -> Launch: ...

    def packings_for(self, count: int, m: int, n: int, dtype: DType) -> tuple[Packing, Packing]:
        """The ones that suit `count` products of this size best."""
        raise DeviceError(f"{self} has no kernels that read ACL's layouts; pass device='opencl'")

    def as_image(self, packed: Native) -> Native:
        """What a launch takes for a packing with `image`."""
        raise DeviceError(f"layout asks for an image, which {self} cannot read; use image=False, or OpenCL")
