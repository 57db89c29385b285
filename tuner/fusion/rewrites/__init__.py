"""Other algebra for the same kernel. Each form is one more candidate, checked and timed like the original."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.fold import folded_forms
from tuner.fusion.rewrites.max_plus import max_plus_forms
from tuner.fusion.rewrites.online import online_forms
from tuner.fusion.rewrites.padded import padded_forms
from tuner.fusion.rewrites.paired import paired_forms
from tuner.fusion.rewrites.rounded import is_rounded, rounded_forms
from tuner.fusion.rewrites.separable import separable_forms
from tuner.fusion.rewrites.skipping import skipping_forms
from tuner.fusion.rewrites.sparse import is_sparse, sparse_forms
from tuner.fusion.rewrites.winograd import winograd_forms
from tuner.fusion.rewrites.words import is_in_words, word_forms

Rewrites = tuple[str, ...]
"""Names in the order applied, each with its size if it has one: `("sparse/16", "padded/32")`."""
_Offer = Callable[[Kernel], Iterable[tuple[str, Kernel]]]


def family_and_size(name: str) -> tuple[str, str]:
    """Of one rewrite. The size is empty if it has none."""
    family, _, size = name.partition("/")
    return family, size


@lru_cache(maxsize=1024)
def forms(kernel: Kernel) -> dict[Rewrites, Kernel]:
    """The kernel as written, under `()`, and then each rewritten form. All take its arguments."""
    found: dict[Rewrites, Kernel] = {(): kernel}

    def extend(offer: _Offer, follows: Callable[[Rewrites], bool] = lambda _: True) -> None:
        bases = [(names, form) for names, form in found.items() if follows(names)]
        found.update({(*names, name): new for names, form in bases for name, new in offer(form)})

    for offer in (sparse_forms, folded_forms, online_forms, padded_forms, rounded_forms):
        extend(offer)
    extend(partial(word_forms, halves=False), lambda names: not is_rounded(names))
    extend(partial(word_forms, halves=True), is_rounded)
    extend(paired_forms, lambda names: not (is_sparse(names) or is_rounded(names) or is_in_words(names)))
    extend(skipping_forms, lambda names: any(family_and_size(name)[0] == "online" for name in names))
    for offer in (max_plus_forms, separable_forms):
        extend(offer, lambda names: not names)
    # A fold would save Winograd nothing: its results pass through a tile in any case.
    return found | {(name,): new for name, new in winograd_forms(kernel)}
