"""Which groups can be one kernel. The answer depends on nothing but the group, the device and the depth asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from tuner.analysis.static import static_features
from tuner.fusion.dataflow import Dataflow, Group
from tuner.fusion.fused import is_fusable
from tuner.fusion.kernel import Kernel
from tuner.fusion.plan import Plan
from tuner.loops.contraction import count_products
from tuner.schedule.space import MOST_PRODUCTS, space_of
from tuner.target.device import Device

LEGAL_WORK_LIMIT = 32
"""Recomputing on a greater scale is no fusion, only a stand-in for the barrier that a kernel cannot have."""
SURELY_LOWERABLE = 8
"""Units in a group."""


@dataclass(frozen=True)
class Legality:
    flow: Dataflow
    device: Device
    drafts: bool
    """Whether all of a kernel's starts are drafted. Otherwise static features judge, and at most one draft."""
    rewrites: bool = True

    def could_be_a_kernel(self, group: Group) -> bool:
        """By its size and its operators alone."""
        if not is_fusable(self.flow, group):
            return False
        return (call := self.flow.call(group)) is None or count_products(call.kernel) <= MOST_PRODUCTS

    def is_legal(self, group: Group) -> bool:
        """Static features are not sure enough to forbid a fusion, unless a draft agrees."""
        if not self.could_be_a_kernel(group):
            return False
        if not (
            self.drafts or self._reductions_in(group)
        ):  # it needs no barrier, and estimates see what it costs
            return True
        if len(self.flow.operations(group)) == 1 or self.recomputation(group) <= LEGAL_WORK_LIMIT:
            return True
        return not self.drafts and self.default_recomputation(group) <= LEGAL_WORK_LIMIT

    def recomputation(self, group: Group) -> float:
        """Its work over that of its stages one by one, or infinity if it is too large to generate."""
        return self._of_kernel(group, self._least_of_starts if self.drafts else self._static)

    def default_recomputation(self, group: Group) -> float:
        """The same, from the one draft that is quickest to make, unless static features leave no doubt."""
        return self._of_kernel(group, self._of_default)

    def is_confirmed(self, group: Group, limit: float = LEGAL_WORK_LIMIT) -> bool:
        """Whether a group that has passed `recomputation` can be built as well as that promised."""
        is_plain = len(group) <= SURELY_LOWERABLE and self._reductions_in(group) <= 1
        return self.drafts or is_plain or self.default_recomputation(group) <= limit

    def confirmed(self, plan: Plan, ruled: Plan, limit: float = LEGAL_WORK_LIMIT) -> Plan:
        """Each group that is neither confirmed nor in `ruled` is split as there."""
        refuted = [group for group in plan.groups - ruled.groups if not self.is_confirmed(group, limit)]
        return plan.replacing(refuted, {group & ruled.group_of[unit] for group in refuted for unit in group})

    def excess(self, group: Group) -> str:
        """Why a group is not legal."""
        factor = self.recomputation(group) if self.drafts else self.default_recomputation(group)
        if factor == inf:
            return "the kernel would be too large to generate"
        return f"one kernel has no device-wide barrier, and would do {factor:.3g}x the work instead"

    def _reductions_in(self, group: Group) -> int:
        return sum(any(stage.reductions for stage in self.flow.units[unit].stages) for unit in group)

    def _of_kernel(self, group: Group, factor: Callable[[Kernel], float]) -> float:
        if (call := self.flow.call(group)) is None:
            return 1
        return factor(call.kernel) if count_products(call.kernel) <= MOST_PRODUCTS else inf

    def _static(self, kernel: Kernel) -> float:
        return static_features(kernel, self.device.lanes).recomputation(self.device)

    def _least_of_starts(self, kernel: Kernel) -> float:
        starts = space_of(kernel, self.device, self.rewrites).starts
        return min((draft.recomputation for draft in starts), default=inf)

    def _of_default(self, kernel: Kernel) -> float:
        if (static := static_features(kernel, self.device.lanes)).is_evident(self.device):
            return static.recomputation(self.device)
        default = space_of(kernel, self.device, self.rewrites).default
        return default.recomputation if default else inf
