"""How the dims of a PyTorch tensor lie on the axes of a spec's tensor.

A *digit* is a part of the position along a dim: `position // unit % size`. An axis of the spec
holds digits, slowest first. After `x.view(n, s, heads, -1).transpose(1, 2)`, the axis C holds dim 1
and then dim 3; after `x.flatten(2)`, the axes H and W each hold a digit of dim 2. So a view changes
only the layout. The values do not vary along a digit that no axis holds, as after `expand`.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from spgen.tracing.graph import Shape

MAX_AXES = 6
_LETTERS = "SLGABDEFIJKMOPQRUVXYZTHW"


class Digit(NamedTuple):
    dim: int
    unit: int
    size: int

    @property
    def end(self) -> int:
        return self.unit * self.size

    def overlaps(self, other: "Digit") -> bool:
        return self.dim == other.dim and self.unit < other.end and other.unit < self.end


Axis = tuple[Digit, ...]  # of size 1 if it is empty: a *spare* axis
Layout = dict[str, Axis]


def size_of(axis: Axis) -> int:
    return math.prod(digit.size for digit in axis)


def digits_of(layout: Layout) -> list[Digit]:
    return [digit for axis in layout.values() for digit in axis]


def whole(shape: Shape, dim: int) -> Axis:
    return (Digit(dim, 1, shape[dim]),) if shape[dim] > 1 else ()


def joined(digits: Iterable[Digit]) -> Axis:
    """With neighbours made one."""
    axis: list[Digit] = []
    for digit in digits:
        if axis and (axis[-1].dim, axis[-1].unit) == (digit.dim, digit.end):
            digit = digit._replace(size=digit.size * axis.pop().size)
        axis.append(digit)
    return tuple(axis)


def _edges(digits: Iterable[Digit], dim: int) -> list[int]:
    return sorted({edge for d in digits if d.dim == dim for edge in (d.unit, d.end)})


def clashes(digits: Sequence[Digit]) -> list[int]:
    """The dims that these digits cut in ways that have no common parts, as 6 x 4 and 4 x 6."""
    return [
        dim
        for dim in sorted({digit.dim for digit in digits})
        if any(high % low for low, high in pairwise(_edges(digits, dim)))
    ]


def refined(layout: Layout, others: Sequence[Digit]) -> Layout:
    """With its digits cut wherever one of the others begins or ends."""

    def parts(digit: Digit) -> list[Digit]:
        edges = [e for e in _edges([digit, *others], digit.dim) if digit.unit <= e <= digit.end]
        return [Digit(digit.dim, low, high // low) for low, high in pairwise(edges)][::-1]

    return {letter: tuple(p for d in axis for p in parts(d)) for letter, axis in layout.items()}


def moved(layout: Layout, dims: Sequence[int]) -> Layout:
    """Dim i becomes dim `dims[i]`."""
    return {
        letter: joined(digit._replace(dim=dims[digit.dim]) for digit in axis)
        for letter, axis in layout.items()
    }


def strides_of(shape: Shape) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def reshaped(layout: Layout, old: Shape, new: Shape) -> Layout | None:
    """None if a new dim would end in the middle of a digit."""
    before, after = strides_of(old), strides_of(new)
    flat = {
        letter: joined(Digit(0, d.unit * before[d.dim], d.size) for d in axis)
        for letter, axis in layout.items()
    }
    dims = {dim: Digit(0, after[dim], size) for dim, size in enumerate(new) if size > 1}
    if clashes([*digits_of(flat), *dims.values()]):
        return None

    def place(digit: Digit) -> Digit:
        dim = next(dim for dim, span in dims.items() if span.overlaps(digit))
        return Digit(dim, digit.unit // after[dim], digit.size)

    cut = refined(flat, list(dims.values()))
    return {letter: tuple(map(place, axis)) for letter, axis in cut.items()}


def restricted(target: Layout, held: Sequence[Digit]) -> Layout:
    """The target's axes along which a tensor with these digits varies."""
    return {
        letter: axis
        for letter, axis in target.items()
        if any(digit.overlaps(other) for digit in axis for other in held)
    }


def usual_letters(rank: int) -> str:
    """As PyTorch's layers mostly have them."""
    usual = ("", "C", "NC", "NSC", "NCHW", "NCTHW", "NCDTHW")
    return usual[rank] if rank < len(usual) else f"N{_LETTERS[: rank - 2]}C"


def free_letter(taken: Iterable[str], wishes: str = "") -> str:
    used = set(taken)
    return next(letter for letter in wishes + _LETTERS if letter not in used)


def letter_of(layout: Layout, axis: Axis) -> str | None:
    return next((letter for letter, held in layout.items() if axis and held == axis), None)


def without(layout: Layout, dims: Iterable[int]) -> Layout:
    """Axes that lose all their digits go, and spare ones stay."""
    gone = set(dims)
    left = {letter: joined(d for d in axis if d.dim not in gone) for letter, axis in layout.items()}
    return {letter: axis for letter, axis in left.items() if axis or not layout[letter]}


def with_channels(layout: Layout, channels: Axis) -> Layout:
    """C holds just these digits, which are whole dims. What else it held gets another letter."""
    if layout.get("C") == channels:
        return layout
    rest = without(layout, (digit.dim for digit in channels))
    if displaced := rest.pop("C", ()):
        rest[free_letter(rest, "G" if rest.keys() & set("SHW") else "S")] = displaced
    return rest | {"C": channels}


def with_axis(
    layout: Layout, shape: Shape, dim: int, wish: str = "", avoid: str = ""
) -> tuple[Layout, str]:
    """Gives a dim an axis to itself, whose letter is not among `avoid`."""
    axis = whole(shape, dim)
    letter = letter_of(layout, axis)
    if letter and letter not in avoid:
        return layout, letter
    rest = without(layout, [dim])
    if axis and "C" not in avoid and layout.get("C", ())[-1:] == axis:
        return with_channels(layout, axis), "C"  # the fastest digit keeps the fastest axis
    spare = "".join(letter for letter in rest if not rest[letter])
    if axis:  # the letters that it leaves, from that of its slowest digit on
        left = sorted((c for c in layout if c not in rest), key=lambda c: -layout[c][0].unit)
        wishes = wish + "".join(sorted(left, key="N".__eq__))
    else:
        usual = usual_letters(len(shape))[dim]
        wishes = wish + usual * (usual in spare) + spare.replace("N", "") + usual
    busy = [letter for letter in rest if letter not in spare or letter not in wishes]
    letter = free_letter([*busy, *avoid], wishes)
    return rest | {letter: axis}, letter


def own_axes(layout: Layout, shape: Shape, dim: int) -> str:
    """The letters of a dim's digits, slowest first, if it has them all and each has an axis."""
    held = [(axis, c) for c, axis in layout.items() if any(digit.dim == dim for digit in axis)]
    apart = all(len(axis) == 1 for axis, _ in held)
    complete = math.prod(size_of(axis) for axis, _ in held) == shape[dim]
    return "".join(c for _, c in sorted(held, reverse=True)) if apart and complete else ""


def completed(layout: Layout, digits: Iterable[Digit], wishes: dict[int, str]) -> Layout:
    """With a new axis for each part of these digits that the layout lacks."""
    layout = dict(layout)
    for part in refined({"": tuple(digits)}, digits_of(layout))[""]:
        if not any(part.overlaps(digit) for digit in digits_of(layout)):
            wish = wishes.get(part.dim, "")
            layout[free_letter((c for c in layout if layout[c] or c not in wish), wish)] = (part,)
    return layout


def filled(layout: Layout, shape: Shape, dims: Iterable[int]) -> Layout:
    """With every digit of these dims."""
    digits = [digit for dim in dims for digit in whole(shape, dim)]
    return completed(layout, digits, dict(enumerate(usual_letters(len(shape)))))


def fitted(layout: Layout, fixed: str = "", limit: int = MAX_AXES) -> Layout:
    """Within the limit on axes, if that can be had without touching the fixed ones."""
    layout = dict(layout)
    while len(layout) > limit:
        loose = [letter for letter in layout if letter not in fixed]
        loose.sort(key=lambda letter: (letter == "C", size_of(layout[letter])))
        if loose and not layout[loose[0]]:
            del layout[loose[0]]
        elif len(loose) < 2:
            break
        else:
            layout[loose[1]] = joined(layout.pop(loose[0]) + layout[loose[1]])
    return layout


def ordered(layout: Layout) -> Layout:
    """N first and C last, and between them the order of the dims, which memory will follow."""

    def rank(letter: str) -> tuple[int, int, int]:
        first = layout[letter][0] if layout[letter] else Digit(-1, 1, 1)
        return {"N": -1, "C": 1}.get(letter, 0), first.dim, -first.unit

    return {letter: layout[letter] for letter in sorted(layout, key=rank)}
