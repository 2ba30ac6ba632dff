"""Proofs kept on disk, by a key that covers the plan, the contract and the prover's version."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sureflow.io.local import write_json
from sureflow.plan.fingerprint import digest
from sureflow.plan.relations import Plan
from sureflow.plan.rules import Rule, Table
from sureflow.prover import prove
from sureflow.prover.results import Proof
from sureflow.prover.stored import proof_from_json, proof_key, proof_to_json


@dataclass(frozen=True, slots=True)
class CachingProver:
    """The cache only saves time. An entry that is damaged, or can't be written, is done without."""

    folder: Path

    def __call__(
        self, plan: Plan, tables: Mapping[str, Table], rules: Sequence[Rule], /, *, explain: bool
    ) -> Proof:
        key = proof_key(plan, tables, rules, explain=explain)
        path = self.folder / f"{key}.json"
        with suppress(OSError, ValueError, TypeError):
            seal, text = json.loads(path.read_bytes())
            whole = seal == digest(key, text)
            if whole and (proof := proof_from_json(json.loads(text), plan, tables, rules)):
                return proof
        proof = prove(plan, tables, rules, explain=explain)
        text = json.dumps(proof_to_json(proof))
        with suppress(OSError):
            write_json(path, [digest(key, text), text], durable=False)
        return proof
