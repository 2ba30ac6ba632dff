"""Work of the product's that changes no verdict and would take most of the time."""

import contextlib
from unittest import mock

from sureflow.project.dbt import counterexamples, suggestions
from sureflow.prover import answering
from sureflow.prover.explain import warnings
from sureflow.prover.smt.solver import one_context


@contextlib.contextmanager
def taken():
    """No explanations, suggestions or warnings, short searches, and one context for the solver."""
    answer = answering.answer
    with (
        mock.patch.object(
            answering, "answer", lambda *a, **k: answer(*a, **k | {"explain": False})
        ),
        mock.patch.object(warnings, "warnings", lambda *_: ()),
        mock.patch.object(suggestions.Suggester, "suggest", lambda *_, **__: ()),
        mock.patch.object(counterexamples, "_TRIES", 30),
        one_context(),
    ):
        yield
