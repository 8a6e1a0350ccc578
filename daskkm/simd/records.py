"""Named tuples that kernels hand on by address.

Numba passes a tuple as all of its scalars, seven or more for an array. For a tuple of twenty arrays,
that is most of the code to compile.
"""

import hashlib
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

Class = TypeVar("Class", bound=type)


def record(cls: Class) -> Class:
    """Decorate a named tuple. Kernels can then read its fields by name, but not build or unpack one."""

    @typeof_impl.register(cls)
    def typeof(value: Any, context: Any) -> _Record:
        fields = {name: typeof_impl(field, context) for name, field in value._asdict().items()}
        return _Record(cls.__name__, fields)

    return cls


class _Record(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"{name}({', '.join(f'{name}: {kind}' for name, kind in fields.items())})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """Short, and the same in every process, since symbols come back from the cache."""
        return f"Record{hashlib.sha256(self.name.encode()).hexdigest()[:16]}", ()


@register_model(_Record)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Record) -> None:
        layout = ir.LiteralStructType([manager[field].get_value_type() for field in kind.fields.values()])
        super().__init__(manager, kind, layout.as_pointer())
        self._n_bytes = cpu_target.target_context.get_abi_sizeof(layout)

    def from_argument(self, builder: Any, address: Any) -> Any:
        """No store changes a field and no load of one can fail, so LLVM may take them out of any loop."""
        address.add_attribute("noalias")
        address.attributes.dereferenceable, address.attributes.align = self._n_bytes, 8
        return address


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Record

    def generic_resolve(self, kind: _Record, name: str) -> Any:  # type: ignore[override]
        return kind.fields.get(name)


@lower_getattr_generic(_Record)
def _field(context: Any, builder: Any, kind: _Record, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, list(kind.fields).index(name)))


@unbox(_Record)
def _unbox(kind: _Record, value: Any, c: Any) -> NativeValue:
    """The dispatcher has checked the types."""
    address = cgutils.alloca_once(c.builder, c.context.get_value_type(kind).pointee)
    for at, field in enumerate(kind.fields.values()):
        item, target = c.pyapi.tuple_getitem(value, at), cgutils.gep_inbounds(c.builder, address, 0, at)
        if isinstance(field, types.Array):
            c.pyapi.numba_array_adaptor(item, c.builder.bitcast(target, c.pyapi.voidptr))
        else:
            c.builder.store(c.unbox(field, item).value, target)
    return NativeValue(address, is_error=c.pyapi.c_api_error())
