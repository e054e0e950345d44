"""The counts and the violations of one or more simulations."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.simulation.model import ViolationKind


@dataclass(kw_only=True)
class SimulationResult:
    counts: Counter = field(default_factory=Counter)
    fault_counts: Counter = field(default_factory=Counter)
    command_counts: Counter = field(default_factory=Counter)
    violation_counts: Counter = field(default_factory=Counter)
    shortest_traces: dict[ViolationKind, list[str]] = field(default_factory=dict)
    named_row_ids: set[int] = field(default_factory=set)

    @property
    def passed(self):
        return not self.violation_counts

    def add_violation(self, kind, description, steps):
        self.violation_counts[kind] += 1
        self._keep_shorter_trace(kind, [description, *steps])

    def merge(self, other):
        self.counts += other.counts
        self.fault_counts += other.fault_counts
        self.command_counts += other.command_counts
        self.violation_counts += other.violation_counts
        for kind, trace in other.shortest_traces.items():
            self._keep_shorter_trace(kind, trace)

    def _keep_shorter_trace(self, kind, trace):
        self.shortest_traces[kind] = min(self.shortest_traces.get(kind, trace), trace, key=len)

    def __str__(self):
        counts = self.counts
        lines = [
            "passed" if self.passed else "FAILED",
            f"{counts['days']:,} days, {counts['passes']:,} passes, {counts['mails']:,} mails",
        ]
        if self.fault_counts:
            lines += [
                f"{self.fault_counts.total():,} faults: {_format_counts(self.fault_counts)}",
                f"{counts['named rows']:,} overdue rows named by a finding, {counts['recovered rows']:,} then received",
                f"{self.command_counts.total():,} commands from findings: {_format_counts(self.command_counts)}",
            ]
        lines.append(", ".join(f"{self.violation_counts[kind]} {kind}" for kind in ViolationKind))
        for kind, (description, *steps) in self.shortest_traces.items():
            lines += [f"The shortest trace of the {kind}: {description}", *(f"  {step}" for step in steps)]
        return "\n  ".join(lines)


def _format_counts(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
