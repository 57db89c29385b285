"""Other algebra for the same kernel. Each form is one more candidate, checked and timed like the original."""

from functools import lru_cache

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.fold import folded_forms
from tuner.fusion.rewrites.online import online_forms
from tuner.fusion.rewrites.padded import padded_forms
from tuner.fusion.rewrites.paired import paired_forms
from tuner.fusion.rewrites.rounded import is_rounded, rounded_forms
from tuner.fusion.rewrites.skipping import skipping_forms
from tuner.fusion.rewrites.sparse import is_sparse, sparse_forms
from tuner.fusion.rewrites.winograd import winograd_forms
from tuner.fusion.rewrites.words import is_in_words, word_forms

Rewrites = tuple[str, ...]
"""Names in the order applied, each with its size if it has one: `("sparse/16", "padded/32")`."""


def family_and_size(name: str) -> tuple[str, str]:
    """Of one rewrite. The size is empty if it has none."""
    family, _, size = name.partition("/")
    return family, size


@lru_cache(maxsize=1024)
def forms(kernel: Kernel) -> dict[Rewrites, Kernel]:
    """The kernel as written, under `()`, and then each rewritten form. All take its arguments."""
    found: dict[Rewrites, Kernel] = {(): kernel}
    for offer in (sparse_forms, folded_forms, online_forms, padded_forms, rounded_forms):
        found |= {(*names, name): new for names, form in found.items() for name, new in offer(form)}
    for names, form in list(found.items()):
        found |= {(*names, name): new for name, new in word_forms(form, halves=is_rounded(names))}
    for names, form in list(found.items()):
        if not (is_sparse(names) or is_rounded(names) or is_in_words(names)):
            found |= {(*names, name): new for name, new in paired_forms(form)}
    for names, form in list(found.items()):
        if any(family_and_size(name)[0] == "online" for name in names):
            found |= {(*names, name): new for name, new in skipping_forms(form)}
    # A fold would save Winograd nothing: its results pass through a tile in any case.
    return found | {(name,): new for name, new in winograd_forms(kernel)}
