from dataclasses import field, make_dataclass
from decimal import Decimal

import pytest

from emberlog import EmberlogError, Table
from emberlog_pipelines.planning.changes import carry_over, signature_of
from tests.support.engine import Engine
from tests.support.payments import PAYMENT, Credit, Positive, TwiceAtMost


def state(**fields):
    return make_dataclass("State", [(name, kind, field(default_factory=make)) for name, (kind, make) in fields.items()])


def shape(base=TwiceAtMost, id="id", **attributes):
    return signature_of(Engine(PAYMENT, [type("Mine", (base,), attributes)()], id=id).plan)


def nested(*fields):
    return state(items=(list[make_dataclass("Item", fields)], list))


COUNT = state(n=(int, int))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (COUNT, state(n=(int, int), note=(str, str))),
        (COUNT, state(other=(str, str))),
        (COUNT, state(n=(int | None, int))),
        (COUNT, state(n=(Decimal, Decimal))),
        (nested(("a", int)), nested(("a", int), ("b", int, 0))),
        (COUNT, nested(("a", int))),
    ],
)
def test_changes_that_keep_the_state(before, after):
    stored = carry_over(shape(state=before), shape(state=after))
    assert stored.validators["mine"].types.items() >= shape(state=after).validators["mine"].types.items()


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({"state": COUNT}, {"state": state(n=(str, str))}, "state.n was int and is now str: undo that, or give"),
        ({"state": state(n=(int | None, int))}, {"state": COUNT}, r"was int \| none and is now int"),
        ({"state": nested(("a", int))}, {"state": nested(("a", int), ("b", int))}, r"state.items\[\].b has no default"),
        ({"base": Credit}, {"base": Credit, "name": "new"}, "top-ups has been read for the validator mine"),
        ({}, {"key": "shop"}, "its key was account and is now shop"),
        ({}, {"base": Credit}, "it was a keyed validator"),
        ({}, {"id": "shop"}, "the checkpoint is for in with the id id"),
        ({"base": Credit, "state": COUNT}, {"base": Credit, "state": state(n=(Table[int], Table))}, "is now table"),
    ],
)
def test_changes_that_would_misread_it(before, after, message):
    with pytest.raises(EmberlogError, match=message):
        carry_over(shape(**before), shape(**after))


def test_what_was_removed_is_remembered():
    without = carry_over(shape(state=COUNT), shape(Positive))
    with pytest.raises(EmberlogError, match="was int"):
        carry_over(without, shape(state=state(n=(str, str))))
