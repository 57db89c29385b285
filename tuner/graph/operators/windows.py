"""Windows that slide over an image: the geometry that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from tuner.errors import InputError
from tuner.graph.expr import Expr, Operand, load, select, within
from tuner.graph.index import Index
from tuner.graph.operators.draft import At, Draft
from tuner.graph.operators.rules import MAX_ELEMENTS, describe
from tuner.graph.tensor import Array, Scalar, Tensor

T = TypeVar("T")

SPACES = ("W", "HW", "DHW")
"""The letters of one, two and three spatial dimensions."""

Count = Annotated[int, Field(ge=1, le=MAX_ELEMENTS)]
Counts = Count | list[Count] | tuple[Count, ...]
"""One for every spatial dimension, or one each."""

_Amount = Annotated[int, Field(ge=0, le=MAX_ELEMENTS)]
Padding = _Amount | list[_Amount] | tuple[_Amount, ...]
"""One amount for every side, one for each dimension, or those before each dimension and then those after."""


@dataclass(frozen=True)
class Layout:
    """The order of a tensor's dimensions in memory, such as NHWC, against a standard one, such as NCHW."""

    letters: str
    standard: str

    @classmethod
    def of(cls, attribute: str, letters: str, standard: str, tensor: Tensor | None = None) -> Self:
        if sorted(letters) != sorted(standard):
            raise InputError(f"{attribute} {letters!r} must be the letters of {standard} in some order")
        if tensor is not None and tensor.rank != len(letters):
            raise InputError(f"{describe(tensor)} must have {len(letters)} dimensions, for {letters}")
        return cls(letters, standard)

    def to_standard(self, stored: Sequence[T]) -> tuple[T, ...]:
        return tuple(stored[self.letters.index(letter)] for letter in self.standard)

    def to_stored(self, standard: Sequence[T]) -> tuple[T, ...]:
        return tuple(standard[self.standard.index(letter)] for letter in self.letters)

    def standard_view(self, stored: Array) -> Array:
        return stored.transpose(self.to_standard(range(stored.ndim)))

    def stored_view(self, standard: Array) -> Array:
        return standard.transpose(self.to_stored(range(standard.ndim)))


@dataclass(frozen=True)
class Slide:
    """A window's travel along one dimension of `size` elements. Places count from the start of the padding."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        """With `ceil_mode` the last window may overhang the padding, but may not start beyond the data."""
        room = self.before + self.size + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.before + self.size)

    @property
    def reach(self) -> int:
        """How many places the windows cover."""
        return (self.steps - 1) * self.stride + self.span

    @property
    def leaves_data(self) -> bool:
        return self.before != 0 or self.reach > self.size

    def trimmed(self) -> Self:
        """Less the taps that overhang the padding in a lone window, which may be far larger than the data."""
        if self.span <= (whole := self.before + self.size + self.after) or not whole:
            return self
        return replace(self, taps=-(-whole // self.dilation), stride=whole, ceil_mode=False)

    def place(self, step: Index, tap: Index) -> Index:
        return step * self.stride + tap * self.dilation


@dataclass(frozen=True)
class Windows:
    """All the windows over `image`. Shapes and positions here are in the standard order: N, C, then space."""

    image: Tensor
    layout: Layout
    slides: tuple[Slide, ...]

    @classmethod
    def over(
        cls,
        image: Tensor,
        layout: Layout,
        taps: Sequence[int],
        strides: Counts,
        padding: Padding,
        dilation: Counts,
        ceil_mode: bool = False,
    ) -> Self:
        rank = len(taps)
        sides = sides_of(padding, rank)
        columns = (
            layout.to_standard(image.shape)[2:],
            taps,
            one_per_dimension("strides", strides, rank),
            one_per_dimension("dilation", dilation, rank),
            sides[:rank],
            sides[rank:],
        )
        slides = tuple(Slide(*row, ceil_mode=ceil_mode) for row in zip(*columns, strict=True))  # type: ignore[misc]
        for letter, slide in zip(layout.standard[2:], slides, strict=True):
            if slide.steps < 1:
                raise InputError(
                    f"a window that spans {slide.span} does not fit dimension {letter} of {describe(image)}, "
                    f"which is {slide.before + slide.size + slide.after} with its padding"
                )
        return cls(image, layout, slides)

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(slide.steps for slide in self.slides)

    def trimmed(self) -> Self:
        return replace(self, slides=tuple(slide.trimmed() for slide in self.slides))

    def places(self, steps: Sequence[Index], taps: Sequence[Index]) -> At:
        return tuple(slide.place(*at) for slide, *at in zip(self.slides, steps, taps, strict=True))

    def padded(self, draft: Draft, border: Operand) -> Tensor:
        """What `places` index: the image, or if a window leaves it, a private copy with a border.

        That copy has the border's type, if the border is a formula.
        """
        if not any(slide.leaves_data for slide in self.slides):
            return self.image

        def formula(at: At) -> Expr:
            n, c, *places = self.layout.to_standard(at)
            pairs = list(zip(places, self.slides, strict=True))
            inside = [(place - slide.before).clamp(0, max(slide.size - 1, 0)) for place, slide in pairs]
            element = load(self.image, self.layout.to_stored([n, c, *inside]))
            for place, slide in reversed(pairs):
                element = select(within(place, slide.before, slide.before + slide.size - 1), element, border)
            return element

        leading = self.layout.to_standard(self.image.shape)[:2]
        shape = self.layout.to_stored([*leading, *[slide.reach for slide in self.slides]])
        return draft.private("padded", shape, formula, narrow=isinstance(border, Expr))

    def view(self, image: Array, border: Scalar) -> Array:
        """For a meaning: the windows' elements, indexed by N, C, the steps and the taps."""
        values = self.layout.standard_view(image)
        if any(slide.leaves_data for slide in self.slides):
            added = [(slide.before, max(slide.reach - slide.before - slide.size, 0)) for slide in self.slides]
            values = np.pad(values, [(0, 0), (0, 0), *added], constant_values=border)
        spans = tuple(slide.span for slide in self.slides)
        every = sliding_window_view(values, spans, tuple(range(2, values.ndim)))
        steps = [slice(0, slide.steps * slide.stride, slide.stride) for slide in self.slides]
        taps = [slice(None, None, slide.dilation) for slide in self.slides]
        return np.asarray(every[:, :, *steps, *taps])


def one_per_dimension(attribute: str, given: Counts, rank: int) -> Sequence[int]:
    if not isinstance(given, int) and len(given) != rank:
        raise InputError(f"{attribute} {list(given)} must be one number, or a list of {rank}")
    return [given] * rank if isinstance(given, int) else given


def sides_of(padding: Padding, rank: int) -> Sequence[int]:
    if isinstance(padding, int):
        return [padding] * (2 * rank)
    if len(padding) not in (rank, 2 * rank):
        raise InputError(f"padding {list(padding)} must be one number, or a list of {rank} or {2 * rank}")
    return [*padding, *padding] if len(padding) == rank else padding
