"""`@record`: a frozen dataclass that is quick to define.

`@dataclass(frozen=True)` compiles six methods for each class, which for ours would be a third of the
time before the launcher starts. Here only `__init__` is compiled, and the others are shared.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # it only marks, and Python 3.10 lacks it

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


class _Shared:
    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        self.__dict__[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self: Any) -> str:
        shown = (
            f"{each.name}={getattr(self, each.name)!r}" for each in dataclasses.fields(self) if each.repr
        )
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[T]) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or dataclass would inspect the signature to write one
    for name in ("__setattr__", "__eq__", "__hash__", "__repr__"):
        setattr(cls, name, vars(_Shared)[name])
    return dataclasses.dataclass(repr=False, eq=False)(cls)
