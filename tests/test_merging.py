"""Every value that merges gives one sum, however its parts are grouped and ordered. A new one is found by itself."""

import copy
import pickle
import pkgutil
from importlib import import_module

import msgspec
import pytest
from apache_beam.coders import registry
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

import scenebeam.core
from scenebeam.transforms.steps import Collected

NAMES = st.sampled_from("abc")
COUNTS = st.integers(1, 9)
TALLIES = st.dictionaries(NAMES, st.dictionaries(NAMES, COUNTS, max_size=2), max_size=2)


def mergeable_types():
    found = set()
    for module in pkgutil.walk_packages(scenebeam.core.__path__, "scenebeam.core."):
        if module.name.endswith((".storage.s3", ".storage.gcs")):  # They need the extras.
            continue
        members = vars(import_module(module.name)).values()
        found |= {member for member in members if isinstance(member, type) and hasattr(member, "merge")}
    return sorted(
        (type_ for type_ in found if getattr(type_, "__struct_fields__", ())),
        key=lambda type_: (type_.__module__, type_.__name__),
    )


def values(type_, depth=0):
    """Small values of a type. Two parts never disagree about a key: its value is a count, or else follows from it."""
    match type_:
        case inspect.StructType() | inspect.NamedTupleType() | inspect.DataclassType():
            fields = {
                field.name: values(field.type, depth + 1) for field in type_.fields if field.required or depth < 2
            }
            return st.builds(type_.cls, **fields)
        case inspect.DictType(value_type=inspect.AnyType()):
            return TALLIES
        case inspect.DictType():
            keys = values(type_.key_type)
            return st.dictionaries(keys, st.shared(values(type_.value_type, depth + 1), key=repr(type_)), max_size=2)
        case inspect.ListType():
            return st.lists(values(type_.item_type, depth + 1), max_size=2)
        case inspect.SetType():
            return st.sets(values(type_.item_type), max_size=2)
        case inspect.FrozenSetType():
            return st.frozensets(values(type_.item_type), max_size=2)
        case inspect.VarTupleType():
            return st.lists(values(type_.item_type, depth + 1), max_size=1).map(tuple)
        case inspect.TupleType():
            return st.tuples(*(values(item, depth + 1) for item in type_.item_types))
        case inspect.UnionType():
            return st.one_of(values(item, depth) for item in type_.types)
        case inspect.LiteralType():
            return st.sampled_from(type_.values)
    simple = {
        inspect.StrType: NAMES,
        inspect.IntType: COUNTS,
        inspect.FloatType: COUNTS.map(float),
        inspect.BoolType: st.booleans(),
        inspect.BytesType: NAMES.map(str.encode),
        inspect.NoneType: st.none(),
        inspect.AnyType: COUNTS,
    }
    return simple[type(type_)]


def unordered(value):
    """Lists merge in the order of their arrival, and whoever reads one sorts it."""
    if isinstance(value, dict):
        return {key: unordered(value[key]) for key in sorted(value)}
    return sorted(map(unordered, value), key=repr) if isinstance(value, list | tuple) else value


def plain(value):
    return unordered(msgspec.to_builtins(value))


def test_the_search_finds_them():
    assert {"PendingCommit", "Summary", "Audited", "TrainingIds"} <= {type_.__name__ for type_ in mergeable_types()}


@pytest.mark.parametrize("type_", [*mergeable_types(), Collected], ids=lambda type_: type_.__name__)
@settings(max_examples=10)
@given(data=st.data())
def test_any_grouping_and_order_gives_the_same_sum(type_, data):
    one = st.lists(COUNTS).map(Collected) if type_ is Collected else values(inspect.type_info(type_))
    parts = [copy.deepcopy(data.draw(one)) for _ in range(3)]
    before = list(map(plain, parts))

    whole = type_().merge(parts)
    first, second, third = data.draw(st.permutations(parts))
    shuffled = pickle.loads(pickle.dumps(type_().merge([second, third])))
    in_stages = type_().merge([first]).merge([type_(), shuffled])

    assert plain(in_stages) == plain(whole)
    assert plain(type_().merge(parts[:1])) == before[0], "a field is lost"
    assert list(map(plain, parts)) == before, "a part was changed"


def test_a_list_that_starts_with_a_large_element_has_a_size_that_beam_can_hold():
    coder = registry.get_coder(Collected)
    assert coder.get_impl().estimate_size(Collected([bytes(1 << 20), *[b""] * 5000]), True) >= 1 << 20
