"""`compare --data`: both versions of a table are computed from today's sources, and diffed."""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from sureflow.engines import open_engine
from sureflow.engines.protocol import Dataset, EngineOptions
from sureflow.errors import SureflowError
from sureflow.graph.model import Graph
from sureflow.graph.sensitive import sensitive_names, withheld
from sureflow.plan.rules import Table
from sureflow.project.preview import as_views
from sureflow.report.changes import NotComputed
from sureflow.run.executors.local import LocalExecutor
from sureflow.run.inputs import Inputs
from sureflow.verification.diff.comparison import strong_keys
from sureflow.verification.diff.datasets import diff_datasets
from sureflow.verification.diff.results import TableDiff


def diff_on_data(
    graphs: Sequence[Graph], tables: Mapping[str, Sequence[Table]], shared: Collection[str]
) -> Iterator[tuple[str, TableDiff | NotComputed]]:
    """The old version is first in `graphs`, and in what is known of each of `tables`.

    Both read one snapshot of each `shared` source, at one clock. No target is opened.
    """
    old, new = graphs
    sensitive = sensitive_names(old) | sensitive_names(new)
    with tempfile.TemporaryDirectory(prefix="sureflow-") as scratch:
        executor = LocalExecutor(datetime.now(UTC), folder := Path(scratch))
        with (
            closing(Inputs(old, folder, executor)) as old_inputs,
            closing(Inputs(new, folder, executor)) as new_inputs,
            closing(open_engine("duckdb", EngineOptions(spill_folder=folder))) as engine,
        ):

            def find(graph: Graph, name: str) -> Dataset:
                inputs = new_inputs if graph is new or name in shared else old_inputs
                sets_aside = any(flow.settings.dead_letters for flow in graph.flows)
                return inputs.readable(name) if sets_aside else inputs.dataset(name)

            sessions = {
                "old": executor.session(engine, lambda name: find(old, name), as_views(old)),
                "new": executor.session(engine, lambda name: find(new, name), as_views(new)),
            }
            for name, known in tables.items():
                work, rows = Path(tempfile.mkdtemp(dir=folder)), []
                for version, session in sessions.items():
                    session = replace(session, folder=work, sensitive=sensitive)
                    try:
                        rows.append(session.spool(session.scan(name)))
                    except SureflowError as error:
                        why = withheld(error.diagnostic, sensitive).message
                        yield name, NotComputed(f"the {version} version fails: {why}")
                        break
                else:
                    yield name, diff_datasets(session, rows, key=_key(known))
                shutil.rmtree(work)
            old_inputs.check_unchanged(old.sources)
            new_inputs.check_unchanged(new.sources)


def _key(known: Sequence[Table]) -> Sequence[str]:
    """Choose the shortest key that is declared or proved, among the columns that were kept."""
    old, new = ({(field.name, field.type) for field in table.schema} for table in known)
    kept = {name for name, _ in old & new}
    keys = (key.columns for table in known[::-1] for key in strong_keys(table))
    return min((key for key in keys if kept >= set(key)), key=len, default=())
