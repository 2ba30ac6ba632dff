import time
from contextlib import closing
from decimal import Decimal

import pytest

import sureflow as sf
from sureflow.errors import StoreError
from sureflow.io.protocol import TableName
from sureflow.io.registry import open_store
from sureflow.io.snapshots.record_snapshot import RecordSnapshot
from sureflow.plan import types as t
from tests.support.servers import PASSWORD, MongoDB
from tests.support.stores import project, read, read_table, types_of

bson = pytest.importorskip("bson")


@pytest.fixture
def url(mongodb_server, mongodb):
    return mongodb_server.url(mongodb.name)


def test_types_come_from_all_documents(mongodb, url, tmp_path):
    identity = bson.ObjectId()
    last = {
        "_id": 2000,
        "number": 2.5,
        "price": bson.Decimal128("318.00625"),
        "owner": identity,
        "items": [{"sku": "a"}, None, {"tags": [[1]]}],
        "odd": bson.Timestamp(1, 2),
    }
    mongodb.t.insert_many([*({"_id": n, "number": 1, "price": 2} for n in range(2000)), last])
    table, rows, bad = read_table(url, tmp_path)
    assert types_of(table) == {
        "_id": "int64",
        "number": "float64",
        "price": "decimal(38,5)",
        "owner": "string",
        "items": "array<struct<sku: string, tags: array<array<int64>>>>",
        "odd": "json",
    }
    items, odd = (("a", None), None, (None, ((1,),))), '{"$timestamp":{"t":1,"i":2}}'
    assert rows[-1] == (2000, 2.5, Decimal("318.00625"), str(identity), items, odd)
    assert (rows[0], bad) == ((0, 1, 2, None, None, None), [])
    assert [rule.columns for rule in table.rules] == [("_id",)]


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        (1, "1"),
        (1, True),
        (0.5, 2**53 + 1),
        ("a", bson.ObjectId(b"x" * 12)),
        (bson.Decimal128("1.5"), bson.Decimal128("NaN")),
        (bson.Decimal128("1.5"), bson.Decimal128("1e50")),
        (bson.Decimal128("1.5"), 1.5),
        (bson.DatetimeMS(0), bson.DatetimeMS(2**62)),
        ([1], [1, "a"]),
        ([1], 1),
        ({"a": 1}, {"a": "x"}),
    ],
)
def test_a_value_of_another_type_is_a_bad_record(mongodb, url, tmp_path, usual, other):
    mongodb.t.insert_many([{"_id": n, "v": v} for n, v in enumerate([other, usual, usual])])
    _, rows, (bad,) = read_table(url, tmp_path)
    assert ([row[0] for row in rows], bad.place) == ([1, 2], "t, _id 0")
    assert bad.record["v"] is not None and "`v`" in bad.reason


def test_declared_columns_choose_the_type(mongodb, url, tmp_path):
    mongodb.t.insert_many([{"_id": n, "a": v, "b": v} for n, v in enumerate([1, "x", "y"])])
    declared = t.Schema((t.Field("a", t.INT8), t.Field("b", t.JSON), t.Field("absent", t.DATE)))
    table, rows, bad = read_table(url, tmp_path, declared=declared)
    assert table.schema.fields[1:] == declared.fields
    assert (rows, len(bad)) == ([(0, 1, "1", None)], 2)


def test_pieces_cover_a_later_snapshot_and_a_new_field_is_not_dropped(mongodb, url, tmp_path):
    mongodb.t.insert_many([{"_id": n} for n in range(-10, 15)])
    with closing(open_store(url, {}, tmp_path)) as store:
        reader = store.reader(TableName("t"))
        reader.describe()
        pinned = reader.snapshot(tmp_path)
        mongodb.t.insert_many([{"_id": -99}, {"_id": 99}, {"_id": "text"}, {"_id": 50, "new": 1}])
        pieces, later = pinned.splits(10), reader.snapshot(tmp_path)
    assert [len(read(pinned, piece)[0]) for piece in pieces] == [10, 10, 5]
    parts = [read(later, piece) for piece in pieces]
    assert [row[0] for rows, _ in parts for row in rows] == [-99, *range(-10, 15), 99]
    assert [bad.place for _, found in parts for bad in found] == ["t, _id 50", "t, _id text"]


class ReplicaSet(MongoDB):
    def _command(self):
        return [*super()._command(), "--replSet", "one"]


def test_a_replica_set_is_read_in_a_snapshot(mongodb_server, tmp_path, monkeypatch):
    import pymongo

    with ReplicaSet() as server, pymongo.MongoClient(server.url(), directConnection=True) as client:
        members = [{"_id": 0, "host": f"127.0.0.1:{server.port}"}]
        client.admin.command("replSetInitiate", {"_id": "one", "members": members})
        while not client.admin.command("hello")["isWritablePrimary"]:
            time.sleep(0.05)
        client.db.t.insert_many([{"_id": n} for n in range(3)])

        def after_a_write(*arguments):
            client.db.t.delete_many({})
            return RecordSnapshot(*arguments)

        monkeypatch.setattr("sureflow.io.stores.mongodb.store.RecordSnapshot", after_a_write)
        assert read_table(server.url("db"), tmp_path)[1] == [(0,), (1,), (2,)]


def test_nested_items_are_loaded_and_bad_documents_set_aside(mongodb, url, tmp_path):
    items = [[{"sku": "a", "n": 1}, {"sku": "b", "n": 2}], [{"sku": "c", "n": "many"}], []]
    mongodb.t.insert_many([{"_id": n, "items": found} for n, found in enumerate(items)])
    flows = """
        flows:
          orders:
            from: m.t
            on_error: dead_letter
            to:
              w.orders: {key: [_id]}
              w.items: {unnest: items as item, columns: {id: _id, sku: item.sku, n: item.n}}
    """
    folder = project(tmp_path, flows, m=url, w="duckdb:w.duckdb")
    folder.run()
    assert folder.rows("items") == [(0, "a", 1), (0, "b", 2)]
    assert folder.rows("_sureflow_dlq", "place") == [("t, _id 1",)]


def test_what_cannot_be_read_is_named(mongodb, mongodb_server, url, tmp_path):
    mongodb.tt.insert_one({})
    cases = {
        url: "did you mean `tt`",
        mongodb_server.url(): "end the URL with `/DATABASE`",
        url.replace("://", "://me:wrong@"): "Authentication failed",
    }
    for address, message in cases.items():
        with pytest.raises(StoreError, match=message) as raised:
            read_table(address, tmp_path)
        assert type(raised.value) is StoreError


def test_a_declared_number_takes_the_doubles_that_it_holds(mongodb, url, tmp_path):
    numbers = [(1.0, 1.25), (2, 2), (1.5, 1), (3, 1.255)]
    mongodb.a.insert_many({"n": n, "price": price} for n, price in numbers)
    text = """
    sources: {a: {from: m.a, columns: {n: int32, price: "decimal(5,2)"}}}
    flows: {out: {from: a, to: w.out, on_error: dead_letter}}
    """
    folder = project(tmp_path, text, m=url, w="duckdb:w.duckdb")
    folder.run()
    assert folder.rows("out", "n, price") == [(1, Decimal("1.25")), (2, 2)]


def test_a_declared_field_that_no_document_has_is_noted(mongodb, url, tmp_path):
    mongodb.a.insert_one({"price": 1})
    text = "sources: {a: {from: m.a, columns: {pirce: int32}}}\nflows: {out: {from: a, to: w.out}}"
    done = project(tmp_path, text, m=url, w="duckdb:w.duckdb").run()
    assert "Source a: no document has the declared field `pirce`" in done.json["notes"]


def test_collections_that_a_copy_or_diff_does_not_see_are_named(mongodb_server, tmp_path):
    import pymongo

    class WithLogin(MongoDB):
        def _command(self):
            return [*super()._command(), "--auth"]

    with WithLogin() as server:

        def url(user):
            return server.url("admin").replace("://", f"://{user}:{PASSWORD}@")

        def notes(user):
            target = f"sqlite:{tmp_path / user}"
            return "\n".join(sf.copy(url(user), target, state_dir=tmp_path / "state")["notes"])

        with pymongo.MongoClient(server.url()) as client:
            client.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
        with pymongo.MongoClient(url("root")) as client:
            for name in ("shown", "hidden"):
                client.admin[name].insert_one({"_id": 1})
            client.admin.create_collection("seen", viewOn="shown", pipeline=[])
            grant = {"resource": {"db": "admin", "collection": "shown"}, "actions": ["find"]}
            client.admin.command("createRole", "one", roles=[], privileges=[grant])
            client.admin.command("createUser", "ada", pwd=PASSWORD, roles=["one"])
        found = sf.diff(*[url("ada") + "#*"] * 2)
        assert {name: each.same for name, each in found.items()} == {"shown": True, "*": False}
        assert sf.diff(*[url("root") + "#*"] * 2)
        assert "no grant" in notes("ada")
        assert "view seen" in notes("root")


def test_a_diff_tells_an_object_id_from_its_text(mongodb, url):
    owner = bson.ObjectId()
    mongodb.a.insert_one({"_id": 1, "n": 2, "items": [{"owner": owner}]})
    mongodb.b.insert_one({"_id": 1, "n": 2.0, "items": [{"owner": str(owner)}]})
    assert sf.diff(f"{url}#a", f"{url}#b").problems == [
        "`items[].owner` is objectId on the left, and string on the right"
    ]
    assert sf.diff(f"{url}#a", f"{url}#b", exclude="items")
    mongodb.c.insert_one({"_id": 1, "n": 2, "items": [{"Owner": str(owner)}]})
    assert not sf.diff(f"{url}#a", f"{url}#c")


def stored(elements):
    """A document from the bytes of its elements after `_id`, which no dict could give."""
    body = bson.encode({"_id": 1})[4:-1] + elements + b"\0"
    return bson.raw_bson.RawBSONDocument((len(body) + 4).to_bytes(4, "little") + body)


@pytest.mark.parametrize(
    ("elements", "read_as"),
    [
        (b"\x08v\0\0\x08v\0\1", True),
        (b"\x06v\0", None),
        (b"\x0ev\0\2\0\0\0a\0", "a"),
        (b"\x0bv\0a\0g\0", bson.Regex("a")),
        (b"\x0cv\0\2\0\0\0a\0" + bytes(12), bson.DBRef("a", bson.ObjectId(bytes(12)))),
    ],
    ids=["repeated field", "undefined", "symbol", "unknown flag", "pointer"],
)
def test_a_value_that_the_driver_changes_is_a_difference(mongodb, url, elements, read_as):
    mongodb.odd.insert_one(stored(elements))
    mongodb.plain.insert_one({"_id": 1, "v": read_as})
    (problem,) = sf.diff(f"{url}#odd", f"{url}#plain").problems
    assert "on the left, the driver changes a value in 1 document(s) of `odd`" in problem


def test_a_copy_warns_only_of_documents_that_the_driver_changes(
    mongodb, url, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    mongodb.t.insert_one(stored(b"\x08v\0\0\x08v\0\1"))
    mongodb.t.insert_one({"_id": 2, "link": {"note": "x", "$ref": "a", "$id": bson.Int64(1)}})
    mongodb.t.insert_one({"_id": 3, "$ref": "a", "$id": 1})
    assert "changes a value in 1 document(s) of `t`" in str(sf.copy(url, "duckdb:out.db"))


@pytest.mark.parametrize(
    ("other", "warns"),
    [({"b": 2, "a": 1}, True), ({"a": 1, "b": 2, "c": None}, True), ({"b": 1, "a": 2}, False)],
)
def test_a_copy_warns_of_ids_that_become_identical(
    mongodb, url, tmp_path, monkeypatch, other, warns
):
    monkeypatch.chdir(tmp_path)
    mongodb.t.insert_many([{"_id": {"a": 1, "b": 2}}, {"_id": other}])
    assert ("1 `_id`(s) of `t` repeat" in str(sf.copy(url, "duckdb:out.db"))) == warns


def test_a_document_is_not_the_value_whose_json_it_spells(mongodb, url):
    for name, value in ("real", bson.MinKey()), ("spelled", {"$minKey": 1}):
        values = [bson.MinKey(), bson.MinKey(), value]
        mongodb[name].insert_many([{"_id": n, "v": [v]} for n, v in enumerate(values)])
    assert sf.diff(f"{url}#real", f"{url}#real")
    (problem,) = sf.diff(f"{url}#real", f"{url}#spelled").problems
    assert "1 document(s) of `spelled` hold extended JSON" in problem


def test_a_copy_lists_stored_functions_as_not_carried(mongodb, url, tmp_path):
    def notes():
        report = sf.copy(url, f"sqlite:{tmp_path}/out.db", state_dir=tmp_path / "state")
        return "\n".join(report["notes"])

    mongodb.t.insert_one({"_id": 1})
    assert "system.js" not in notes()
    mongodb["system.js"].insert_one({"_id": "one", "value": bson.Code("() => 1")})
    assert "the functions in system.js" in notes()
