"""How an object maps to named, checked fields in a model file."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin import __version__
from widemargin.checks import Rule
from widemargin.storage.archive import Refusal, require

# The built-in types come first, since the abstract ones are slow to test.
NUMBER = Rule(lambda value: isinstance(value, (float, int, Real)), "a number")
INTEGER = Rule(lambda value: isinstance(value, (int, Integral)), "an integer")
TEXT = Rule(lambda value: isinstance(value, str), "text")
SPARSE = Rule(sp.issparse, "a sparse matrix")


def instance(*kinds: type) -> Rule:
    names = " or ".join(kind.__name__ for kind in kinds)
    return Rule(lambda value: isinstance(value, kinds), f"a {names}")


def sequence_of(rule: Rule) -> Rule:
    return Rule(
        lambda value: isinstance(value, list | tuple) and all(map(rule.holds, value)),
        f"a sequence, each item {rule.wording}",
    )


def array(dtype: type, *ranks: int) -> Rule:
    return Rule(
        lambda value: (
            isinstance(value, np.ndarray)
            and not isinstance(value, np.ma.MaskedArray)
            and issubclass(value.dtype.type, dtype)
            and value.ndim in ranks
        ),
        f"a {' or '.join(map(str, ranks))}-dimensional array of {dtype.__name__}",
    )


VECTOR, MATRIX, INTEGERS = array(np.float64, 1), array(np.float64, 2), array(np.integer, 1)


def are_places(places: NDArray[Any], count: int) -> bool:
    """Whether all lie in range(count). On short arrays, `min` and `max` are slower."""
    return not len(places) or bool(places[places.argmin()] >= 0 and places[places.argmax()] < count)


class NotData(TypeError):
    """Something that a model file has no place for."""


@dataclass(frozen=True, repr=False)
class Omitted:
    """Stands in for a setting that was code. Using it fails, where a default would mislead."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}, which is code and was not saved>"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(f"This needs {self!r} in the model file. Give it again with set_params.")


def name_of(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def unknown(what: str) -> Refusal:
    return Refusal(
        f"holds {what}, which widemargin {__version__} does not know. "
        "If a newer release wrote it, upgrade widemargin"
    )


class Field(NamedTuple):
    """A field that may be absent, or that goes by another name in the object."""

    rule: Rule
    attribute: str | None = None
    is_optional: bool = False


def optional(rule: Rule, attribute: str | None = None) -> Field:
    return Field(rule, attribute, is_optional=True)


@dataclass(frozen=True)
class Record:
    """A value that is rebuilt by passing its fields to its constructor.

    `name` and the keys of `fields` belong to the format. They stay when the code is renamed.
    """

    name: str
    kind: type
    fields: Mapping[str, Rule | Field] = field(default_factory=dict)
    check: Callable[[Any], None] = lambda _: None  # that the fields agree with each other

    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its parameters and its fields. What could not be read again is never written."""
        held = vars(value) if hasattr(value, "__dict__") else value._asdict()
        found = {name: held[own] for name, own in self._attributes.items() if own in held}
        if found:
            self._check_fields(found)
            self.check(value)
        return {}, found

    def join(self, parameters: dict[str, Any], fields: dict[str, Any]) -> Any:
        require(not parameters, f"{self.name} takes no parameters")
        value = self.kind(**self._by_attribute(fields))
        self.check(value)
        return value

    @cached_property
    def _specs(self) -> dict[str, Field]:
        return {
            name: spec if isinstance(spec, Field) else Field(spec)
            for name, spec in self.fields.items()
        }

    @cached_property
    def _attributes(self) -> dict[str, str]:
        return {name: spec.attribute or name for name, spec in self._specs.items()}

    def _by_attribute(self, fields: dict[str, Any]) -> dict[str, Any]:
        self._check_fields(fields)
        return {self._attributes[name]: value for name, value in fields.items()}

    def _check_fields(self, fields: dict[str, Any]) -> None:
        if not fields.keys() <= self.fields.keys():
            raise unknown(f"the field {min(fields.keys() - self.fields)[:60]!r} of {self.name}")
        for name, spec in self._specs.items():
            if name in fields:
                if not spec.rule.holds(fields[name]):
                    raise ValueError(f"{name} of {self.name} is not {spec.rule.wording}")
            elif not spec.is_optional:
                raise ValueError(f"{self.name} lacks {name}")


@dataclass(frozen=True)
class Estimator(Record):
    """An object with scikit-learn's conventions: parameters and, once fitted, fields."""

    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {name: getattr(value, name) for name in self._parameters}, super().split(value)[1]

    def join(self, parameters: dict[str, Any], fields: dict[str, Any]) -> Any:
        """A parameter that is younger than the file takes its default."""
        if strangers := sorted(parameters.keys() - self._parameters):
            raise unknown(f"the parameter {strangers[0][:60]!r} of {self.name}")
        value = self.kind(**parameters)
        if fields:
            vars(value).update(self._by_attribute(fields))
            self.check(value)
        return value

    @cached_property
    def _parameters(self) -> list[str]:
        """As `get_params` has them. Looking them up takes longer than reading a small model."""
        return sorted(inspect.signature(self.kind).parameters)
