"""The report for programs. Values are kept whole."""

from dataclasses import asdict
from typing import Any

from sureflow.redaction import redact_json
from sureflow.report.model import FlowResult, RunReport

FORMAT = "sureflow-report/1"


def report_json(report: RunReport) -> dict[str, Any]:
    flows = report.flows
    found = [flow.letters_in_target for flow in flows if flow.letters_in_target is not None]
    dead_lettered = sum(flow.counts.rejected for flow in flows)
    content: dict[str, Any] = redact_json(
        {
            "format": FORMAT,
            "status": report.status,
            "exit_code": report.exit_code,
            "missing_rows": report.missing_rows,
            "run": {
                "id": report.run_id,
                "started": report.started,
                "config_hash": report.config_hash,
                "engine": report.engine,
                "rows_on": report.rows_on,
                "engine_version": report.versions["sureflow"],
                "connections": [
                    {"name": n, "type": kind} for n, kind in report.connections.items()
                ],
                "read": list(map(asdict, report.sources)),
                "wrote": list(map(asdict, report.targets)),
            },
            "versions": report.versions,
            "target": report.target,
            "timings": {phase: round(seconds, 3) for phase, seconds in report.timings.items()},
            "partitions": report.partitions,
            "counts": {
                "read": sum(flow.counts.read for flow in flows),
                "dead_lettered": dead_lettered,
                "written": {table.table: table.written for table in report.tables},
                "flows": {flow.name: _counts(flow) for flow in flows},
            },
            "rules": [stated(rule) for rule in report.rules],
            "tables": [stated(table) for table in report.tables],
            "constraints": [stated(result) for flow in flows for result in flow.constraints],
            "assertions": [
                stated(result, keep=("left", "right") if result.kind == "expect" else ())
                for result in report.all_assertions
            ],
            "finalize": [
                {"flow": flow.name, **asdict(item)} for flow in flows for item in flow.unrestored
            ],
            "dead_letter": {"counted": dead_lettered, "in_target": sum(found) if found else None},
            "problems": [problem.diagnostic.to_json() for problem in report.problems],
            "warnings": [warning.to_json() for warning in report.warnings],
            "notes": report.notes,
        }
    )
    return content


def stated(result: Any, keep: tuple[str, ...] = ()) -> dict[str, Any]:
    """A result's fields, without those that do not apply to it."""
    return {k: value for k, value in asdict(result).items() if value is not None or k in keep}


def _counts(flow: FlowResult) -> dict[str, Any]:
    counts = flow.counts
    return {
        "outcome": flow.outcome,
        "in_source": flow.in_source,
        "read": counts.read,
        "records": {
            "written": counts.written,
            "filtered": counts.filtered,
            "rejected": counts.rejected,
        },
        "unaccounted": counts.unaccounted,
        **({"missing": flow.missing} if flow.missing else {}),
        **({"upkeep": asdict(flow.refresh)} if flow.refresh else {}),
    }
