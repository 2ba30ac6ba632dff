"""What a refresh did, and what one would have to do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from sureflow.io.api.custom_sink import SinkWrite
from sureflow.report.check import CheckReport
from sureflow.report.html import fragment_html, report_html
from sureflow.report.json_report import report_json
from sureflow.report.model import RefreshResult, RunReport
from sureflow.report.outline import findings_outline, title

_EVIDENCE = {
    "proved": "proved",
    "metadata": "from metadata",
    "data": "checked on data",
    "target": "checked in the target",
    "assumed": "not verified",
}


@dataclass(frozen=True, slots=True)
class Settled:
    """A rule, and the evidence for it in this refresh."""

    table: str
    rule: str
    evidence: str
    origin: str | None = None
    """The kind of metadata that it follows from, if that is its evidence."""

    def __str__(self) -> str:
        return f"{self.table}: {self.rule} ({self.origin or _EVIDENCE[self.evidence]})"


@dataclass(frozen=True, slots=True)
class NodeRefresh:
    name: str
    route: Literal["proved", "checked", "unverified"]
    preconditions: tuple[Settled, ...]
    postconditions: tuple[Settled, ...]
    write: SinkWrite | None
    _refresh: RefreshResult | None = field(repr=False)
    _first: bool = field(repr=False)

    @property
    def rows(self) -> int | None:
        """The number of rows. None for a node that was inlined into its readers."""
        return self._refresh.rows if self._refresh else None

    @property
    def how(self) -> Literal["fused", "unchanged", "changed", "recomputed"]:
        return self._refresh.how if self._refresh else "fused"

    @property
    def reason(self) -> str | None:
        """Why it was recomputed."""
        return self._refresh.reason if self._refresh else None

    @property
    def resumed(self) -> bool:
        """Whether the node's first refresh built on what its sink had."""
        refresh = self._refresh
        return bool(self._first and refresh and (refresh.how != "recomputed" or refresh.rules))

    def summary(self) -> str:
        state = f"{self._refresh.lines()[-1]}; {self.rows} row(s)" if self._refresh else "fused"
        return f"{self.name}: {state}, {self.route}"

    def __str__(self) -> str:
        refresh, write = self._refresh, self.write
        lines = refresh.lines() if refresh else ["fused into its readers"]
        if self.resumed and refresh and write:
            version = "" if refresh.started_from is None else f"@v{refresh.started_from}"
            lines.insert(0, f"resumed from {write.location}{version}")
        lines += [f"requires {rule}" for rule in self.preconditions]
        lines += [f"ensures {rule}" for rule in self.postconditions]
        if write:
            lines.append(f"{write}; {'verified' if write.verified else 'not verified'}")
        lines.append(f"{self.rows} row(s), {self.route}" if refresh else self.route)
        return "\n  ".join([f"{self.name}:", *lines])


@dataclass(frozen=True, slots=True)
class NodeStatus:
    name: str
    up_to_date: bool
    reason: str | None
    """Why the node is not up to date."""
    location: str
    version: int | None
    latest: Mapping[str, int | None]
    """The version that each input has now."""

    def __str__(self) -> str:
        at = f" ({self.location}@v{self.version})" if self.version is not None else ""
        return f"{self.name}{at}: {'up to date' if self.up_to_date else f'behind: {self.reason}'}"


Item = TypeVar("Item", NodeRefresh, NodeStatus)


class _ByNode(Mapping[str, Item]):
    def __init__(self, nodes: Sequence[Item]) -> None:
        self._nodes: dict[str, Item] = {node.name: node for node in nodes}

    def __getitem__(self, name: str) -> Item:
        return self._nodes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.values()))


class Status(_ByNode[NodeStatus]):
    """Where each node stands, upstream first."""

    @property
    def up_to_date(self) -> bool:
        return all(node.up_to_date for node in self.values())


class Refresh(_ByNode[NodeRefresh]):
    """What a refresh did, by node, upstream first."""

    def __init__(
        self, nodes: Sequence[NodeRefresh], report: RunReport, checked: CheckReport
    ) -> None:
        super().__init__(nodes)
        self._report, self._checked = report, checked

    @property
    def writes(self) -> list[SinkWrite]:
        """What was written to each sink."""
        return [node.write for node in self.values() if node.write]

    def summary(self) -> str:
        """One line for each node."""
        return "\n".join(node.summary() for node in self.values())

    def _repr_html_(self) -> str:
        report = self._report
        return fragment_html(title(report), report.status, findings_outline(report))

    def to_json(self) -> dict[str, Any]:
        """The report of the run, as `report.json` has it."""
        return report_json(self._report)

    def to_html(self) -> str:
        """The page of the run, as `report.html` has it."""
        return report_html(self._checked, self._report)
