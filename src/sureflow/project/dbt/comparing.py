"""`dbt compare`: what two compiled versions of a project compute differently."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from sureflow.errors import Place, UsageError
from sureflow.frontends.elsewhere import EngineSettings
from sureflow.frontends.limits import deep_stack
from sureflow.frontends.sql.dialects.dialect import Dialect
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.unknowns import OTHER_COLUMNS, UNREAD_QUERY, is_unmodelled, unmodelled_name
from sureflow.graph.changes import Change, Version, compare_versions
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Opaque, columns_in
from sureflow.plan.relations import Limit, Plan
from sureflow.plan.rules import Table
from sureflow.plan.traversal import all_subexpressions, bottom_up, tables
from sureflow.project.dbt.checking import Checker
from sureflow.project.dbt.compared_settings import TableSettings, location, names_of, project_vars
from sureflow.project.dbt.manifest import Json, Manifest, Node, called_macros
from sureflow.project.dbt.storage import empties_null_arrays, masks, partitioning
from sureflow.project.dbt.table_facts import TableInfo
from sureflow.project.dbt.table_names import COMMENT, names_table, needed_word, template_names_table
from sureflow.prover.equivalence.origins import with_steady_calls_marked
from sureflow.prover.equivalence.volatility import steady_columns
from sureflow.report.changes import ChangeReport, Lost

_NAME = re.compile(r"""'(?:[^']|'')*'|"([^"]+)"|(\w+)""")
_TEXT = rf"{COMMENT}|'(?:[^']|'')*'|\$\$.*?\$\$"
_READS_ROWS = re.compile(r"\b(run_query|load_result)\s*\(")


def compare_projects(
    old: Manifest, new: Manifest, assume: Collection[str], settings: EngineSettings
) -> ChangeReport:
    if old.dialect is not new.dialect:
        raise UsageError(
            f"one project is compiled for {old.adapter}, and the other for {new.adapter}",
            next_step="compile both for the same warehouse",
        )
    # A state with no catalog is that of a project which is built.
    is_listed = any(node.catalog for node in old.tables.values())
    unbuilt = new.unbuilt | old.unbuilt if is_listed else new.unbuilt
    old, new = replace(old, unbuilt=unbuilt), replace(new, unbuilt=unbuilt)
    checkers = [Checker(each, assume, settings) for each in (_on_todays_inputs(old, new), new)]
    before, after = (checker.check() for checker in checkers)
    # A state that is saved in the project's folder has no project file of its own.
    values = [project_vars(old), project_vars(new)]
    if None in values or old.root.samefile(new.root):
        values = [None, None]
    with deep_stack(None):
        first, second = map(_versions, checkers, values)
        second |= _with_recased_names(old, new, second)
        second |= _with_padded_seeds(old, new, second)
        sources = (node.name for node in new.tables.values() if node.kind == "source")
        differing = {n for n in sources if n in first and first[n].settings != second[n].settings}
        while True:
            changes = compare_versions(first, second, errors_stop=False)
            differing.update(c.name for c in changes if c.verdict != "same")
            changed = differing.union(c.name for c in changes if c.is_edited)
            reached = _reached_without_ref(checkers, second, changed, values[1])
            reached = reached or _compiled_too_early(checkers[1], first, second, differing, changed)
            if not reached:
                break
            second |= reached
    still = {
        (each.subject, each.test.name): each.test.config.get("where") or None
        for each in after.outcomes
        if each.status == "proved"
    }
    places = {(each.subject, each.test.name): each.place for each in after.outcomes}
    lost = [
        Lost(*key, places.get(key))
        for each in before.outcomes
        if each.status == "proved" and each.subject in checkers[1].known.entries
        for key in [(each.subject, each.test.name)]
        # With another `where`, what is proved is a test of other rows.
        if key not in still or still[key] not in (None, each.test.config.get("where"))
    ]
    return ChangeReport(list(map(_without_placeholders, changes)), lost)


def _on_todays_inputs(old: Manifest, new: Manifest) -> Manifest:
    """Both versions are compared on the same sources, and a saved state often has no catalog."""
    then, settings = TableSettings(old), TableSettings(new)

    def today(node: Node) -> Node:
        now = new.tables.get(node.id)
        if now is None or not now.catalog or (node.catalog and not node.is_input):
            return node
        is_alike = then.of(node, is_query=False) == settings.of(now, is_query=False)
        is_alike &= _declared_types(node) == _declared_types(now)
        return replace(node, catalog=now.catalog) if is_alike else node

    return replace(old, tables={id_: today(node) for id_, node in old.tables.items()})


def _versions(checker: Checker, values: Json | None) -> dict[str, Version]:
    manifest, settings, found = checker.manifest, TableSettings(checker.manifest), {}
    for name, entry in checker.known.entries.items():
        node = entry.node
        reads = [parent.name for parent in manifest.parents_of(node)]
        # A table that the project does not declare is the same on both sides.
        for other, schema in tables(entry.plan).items() if entry.plan else ():
            if other not in checker.known.entries:
                found[other] = Version(Table(schema), is_source=True)
            reads.append(other)
        path = node.raw.get("original_file_path")
        found[name] = Version(
            checker.known.table(name),
            tuple(dict.fromkeys(reads)),
            entry.plan,
            (_text(node, manifest), checker.reader.views_of_quotients.get(name)),
            settings.of(node, is_query=entry.plan is not None)
            | settings.uncompiled_vars(node, values)
            | _unseen_in_plans(entry, checker),
            needs_same_inputs=settings.compiles_anew(node),
            with_forms=frozenset(
                field.name for field in entry.schema if _has_forms(field.type, manifest.dialect)
            ),
            written_by=(name,) if entry.plan and _reads_itself(node) else (),
            location=location(node),
            is_source=node.is_input,
            is_seed=node.kind == "seed",
            place=Place(str(manifest.root / path), 1) if path else None,
        )
    return found


def _unseen_in_plans(entry: TableInfo, checker: Checker) -> dict[str, object]:
    """A plan has one type for varchar and text, and takes two readings of a view for one."""
    name, manifest, known = entry.node.name, checker.manifest, checker.known.entries
    varying = checker.volatility[name]
    twice = varying.views_read_twice()
    found: dict[str, object] = {"number of readings of a view that varies": bool(twice)}
    shown = twice & varying.rows.union(*varying.columns.values())
    if drawn := {view for view in shown if _may_be_drawn(known[view].plan)}:
        readers = (known[each] for each in sorted(entry.ancestors))
        found["way of reading a random view more than once"] = [
            (each.node.is_view, _text(each.node, manifest))
            for each in readers
            if drawn & each.ancestors
        ]
    if entry.plan:
        tells_apart = any(map(_tells_varchar_from_text, all_subexpressions(entry.plan)))
    else:
        read = (known[parent.name].schema for parent in manifest.parents_of(entry.node))
        tells_apart = any(_is_padded(field.type) for schema in read for field in schema)
    if tells_apart and manifest.dialect.name == "postgres":
        above = (known[each].node for each in sorted(entry.ancestors - {name}))
        found["input, whose varchar it may tell from text,"] = [
            _text(node, manifest) for node in above
        ]
    return found


def _may_be_drawn(view: Plan | None) -> bool:
    """Whether two readings at one moment can differ, as those of the clock can't."""
    if view is None or any(isinstance(node, Limit) for node in bottom_up(view)):
        return True
    return steady_columns(with_steady_calls_marked(view)) != set(view.columns)


def _is_padded(type_: t.Type) -> bool:
    return unmodelled_name(type_).startswith(("char", "bpchar"))


def _tells_varchar_from_text(value: Expr) -> bool:
    """Beside a char(n), the trailing spaces of text count, and those of a varchar do not."""
    if isinstance(value, Opaque) and value.name == "pg_typeof":
        return True
    if not (isinstance(value, Opaque) and any(_is_padded(arg.type) for arg in value.args)):
        return False
    reads_text = any(arg.type == t.STRING and columns_in(arg) for arg in value.args)
    return reads_text or value.name in ("convert", UNREAD_QUERY) or len(columns_in(value)) > 1


def _reads_itself(node: Node) -> bool:
    return node.materialized != "ephemeral" and names_table(node.sql or "", node)


def _has_forms(type_: t.Type, dialect: Dialect) -> bool:
    """Whether the warehouse may hold equal values of this plan type in several ways."""
    return any(
        part == UNSCALED
        or is_unmodelled(part)
        or (isinstance(part, t.Decimal) and dialect.decimals_have_forms)
        or (part == t.STRING and dialect.texts_have_forms)
        for part in t.parts(type_)
    )


def _reached_without_ref(
    checkers: Sequence[Checker],
    versions: Mapping[str, Version],
    changed: Collection[str],
    values: Json | None,
) -> dict[str, Version]:
    """The models that name a changed table in or beside their SQL, or read it as a source."""
    stored = [
        (node, needed_word(node), names_of(node))
        for checker in checkers
        for node in checker.manifest.tables.values()
        if node.name in changed and node.materialized != "ephemeral"
    ]
    found, manifest, reader = {}, checkers[1].manifest, checkers[1].reader
    settings = TableSettings(manifest)
    for node in manifest.tables.values():
        declared = {node.id, *(p.id for p in reader.with_ephemerals(manifest.parents_of(node)))}
        jinja = settings.unseen_jinja(node, values) if node.kind != "source" else []
        texts = [node.sql or "", f"'{node.file}'" * bool(node.file)]
        texts += (each.relation for each in manifest.parents_of(node) if each.kind == "source")
        if node.raw.get("language") == "python":
            texts += re.findall(r"\w+", node.template)
        lowered = "\n".join([*texts, *jinja]).lower()
        named = {
            f"input `{table.name}`, which it names without `ref`, may have": True
            for table, word, _ in stored
            if word in lowered and table.id not in declared and table.kind != "source"
            if any(names_table(text, table) for text in texts)
            or any(template_names_table(text, table) for text in jinja)
        }
        words = settings.words_beside_query(node)
        named |= {
            f"input `{table.name}`, which its header, hook or function names, may have": True
            for table, _, names in stored
            if table.id != node.id and words & names
        }
        if named.keys() - versions[node.name].settings.keys():
            found[node.name] = versions[node.name].with_settings(named)
    return found


def _compiled_too_early(
    checker: Checker,
    old: Mapping[str, Version],
    new: Mapping[str, Version],
    differing: Collection[str],
    changed: Collection[str],
) -> dict[str, Version]:
    """The models whose macros looked at a changed input, which may not have been built yet."""
    found, manifest, reader = {}, checker.manifest, checker.reader
    for node in manifest.tables.values():
        for parent in (each for each in manifest.parents_of(node) if each.name in changed):
            called = [m for m in called_macros(node.raw) if m.rpartition(".")[2] in node.template]
            source = "\n".join([node.template, *manifest.with_macros(called=called)])
            sees_types = "data_type" in source or "dtype" in source
            schemas = [v[parent.name].table.schema if parent.name in v else () for v in (old, new)]
            then, now, built = (
                [(field.name.lower(), sees_types and field.type) for field in schema]
                for schema in (*schemas, reader.stored(parent) if parent.catalog else ())
            )
            is_built = [*dict(now)] == [*dict(built)] and set(now) <= {*then, *built}
            is_stale = "get_columns_in_relation" in source and then != now and not is_built
            setting = f"input `{parent.name}`, which it looks at as it is compiled, may have"
            is_stale |= parent.name in differing and bool(_READS_ROWS.search(source))
            if is_stale and setting not in new[node.name].settings:
                found[node.name] = new[node.name].with_settings({setting: True})
    return found


def _sql(node: Node, manifest: Manifest) -> str:
    """The compiled SQL, whatever schemas it was compiled for."""
    parents = sorted(manifest.parents_of(node), key=lambda each: -len(each.relation))
    names = {parent.relation: parent.name for parent in parents}

    def renamed(found: re.Match[str]) -> str:
        if (part := found[0]) in names:
            return f"\0{names[part]}\0"
        # In a text, as `union_relations` has it, the name is a value.
        for parent in parents:
            part = part.replace(parent.relation, f"\0{location(parent) or parent.name}\0")
        return part

    pattern = "|".join([*map(re.escape, names), _TEXT])
    return re.sub(pattern, renamed, node.sql or node.template, flags=re.S).strip()


def _declared_types(node: Node) -> list[tuple[str, str | None]]:
    is_typed = (node.raw.get("contract") or {}).get("enforced") and not node.is_view
    return [(name, column.get("data_type")) for name, column in node.columns.items() if is_typed]


def _text(node: Node, manifest: Manifest) -> object:
    """With all that changes a value as it is stored, and what each `ref` of a hook stands for."""
    parts = partitioning(node, manifest)
    stored: list[object] = [parts and (parts, node.config.get("file_format")), masks(node)]
    stored += (_declared_types(node), empties_null_arrays(node, manifest))
    return _sql(node, manifest), stored, {parent.name for parent in manifest.parents_of(node)}


def _with_recased_names(
    old: Manifest, new: Manifest, versions: dict[str, Version]
) -> dict[str, Version]:
    """Plans ignore the case of a name, but to most warehouses `"a"` and `"A"` are two names."""

    def spellings(sql: str) -> dict[str, set[str]]:
        found = defaultdict(set)
        for quoted, bare in set(_NAME.findall(sql)) - {("", "")}:
            name = exp.Identifier(this=quoted or bare, quoted=bool(quoted))
            found[name.name.lower()].add(new.dialect.grammar.normalize_identifier(name).name)
        return found

    def recased(before: str, after: str) -> list[str]:
        if before == after or '"' not in before + after:
            return []
        then, now = spellings(before), spellings(after)
        return [word for word in then.keys() & now.keys() if then[word] != now[word]]

    found = {}
    for id_ in old.tables.keys() & new.tables.keys():
        first, second = old.tables[id_], new.tables[id_]
        words = recased(_sql(first, old), _sql(second, new))
        words += recased(first.relation, second.relation)  # as after a change of `quoting`
        if words:
            settings = {f"spelling of `{word}`": True for word in words}
            found[second.name] = versions[second.name].with_settings(settings)
    return found


def _with_padded_seeds(
    old: Manifest, new: Manifest, versions: dict[str, Version]
) -> dict[str, Version]:
    """dbt hashes a seed without the white space around it, which can be a value or a row."""

    def padding(manifest: Manifest, id_: str) -> tuple[str, str]:
        file = manifest.root / (manifest.tables[id_].raw.get("original_file_path") or "")
        text = file.read_text(encoding="utf-8", errors="replace").removesuffix("\n")
        return text.removesuffix(text.lstrip()), text.removeprefix(text.rstrip())

    found = {}
    for id_, node in new.tables.items():
        with suppress(OSError):  # A saved state may be a manifest alone.
            if node.kind == "seed" and id_ in old.tables and padding(old, id_) != padding(new, id_):
                found[node.name] = versions[node.name].with_settings({"file": object()})
    return found


def _without_placeholders(change: Change) -> Change:
    columns = {c: v for c, v in change.found.columns.items() if c != OTHER_COLUMNS}
    found = replace(change.found, columns=columns)
    is_guessed = change.found.columns.get(OTHER_COLUMNS) == "unknown" and not found.counterexample
    if is_guessed and change.verdict == "different":
        # A column that only one version names may be among the other's unnamed ones.
        columns = {c: "unknown" if v in ("added", "removed") else v for c, v in columns.items()}
        reason = "it selects `*` from a table whose columns are not known"
        found = replace(found, verdict="unknown", columns=columns, reason=reason)
        return replace(change, verdict="unknown", found=found)
    return replace(change, found=found)
