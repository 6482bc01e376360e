"""Values as JSON. Whatever JSON lacks is an object that names its "type"."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin.gram.devices import name_of_device
from widemargin.storage.archive import name_in_file, require
from widemargin.storage.records import NotData, Omitted, Record, are_places, name_of, unknown

# Settings that no prediction depends on, and that need not be data.
_MAY_BE_OMITTED = ("cv", "scoring", "memory", "random_state")
# Each use of an array may be checked or converted, so a small file could ask for endless work.
_MOST_USES = 8
_PLAIN = {type(None), str, int, bool}
_LEAST_SHARED = 256  # bytes; finding an array's address takes longer than writing so few


class Writer:
    def __init__(self, records: Mapping[type, Record]) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._written: dict[Any, tuple[int, int]] = {}  # each array's place, and its uses so far
        self._records = records

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if kind is np.ndarray:
            return self._write_array(value)
        if kind in self._records:
            return self._write_record(self._records[kind], value)
        if kind is list:
            return [self.write(item) for item in value]
        if kind in (tuple, range):
            return {"type": "tuple", "items": self.write(list(value))}
        if isinstance(value, dict):
            keys, values = self.write(list(value)), self.write(list(value.values()))
            return {"type": "dict", "keys": keys, "values": values}
        if isinstance(value, np.generic):
            return {"type": "scalar", "value": self._write_array(np.asarray(value))}
        if isinstance(value, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(value)
            data = np.where(mask, np.zeros((), value.dtype), value.data)  # masked cells hold junk
            return {"type": "masked", "data": self.write(data), "mask": self.write(mask)}
        if sp.issparse(value):
            return self._write_sparse(value)
        if hasattr(kind, "__array__"):  # such as a memory map or a pandas Series
            return self._write_array(np.asarray(value))
        raise NotData(f"{name_of(value)} cannot be saved")

    def _write_array(self, array: NDArray[Any]) -> Any:
        if array.dtype.kind == "O":
            items = self.write(array.ravel().tolist())
            return {"type": "objects", "shape": list(array.shape), "items": items}
        if not name_in_file(array.dtype):
            raise NotData(f"An array of {array.dtype} cannot be saved")
        identity: Any = id(array)
        if array.nbytes >= _LEAST_SHARED:  # models keep their largest arrays under two views
            identity = array.ctypes.data, array.shape, array.strides, array.dtype
        index, uses = self._written.get(identity, (0, _MOST_USES))
        if uses == _MOST_USES:
            index, uses = len(self.arrays), 0
            self.arrays.append(array)
        self._written[identity] = index, uses + 1
        return {"type": "array", "index": index}

    def _write_sparse(self, matrix: Any) -> Any:
        csr = matrix.tocsr()
        return {
            "type": "csr_matrix" if sp.isspmatrix(matrix) else "csr_array",
            "shape": [int(side) for side in csr.shape],
            **{name: self.write(getattr(csr, name)) for name in ("data", "indices", "indptr")},
        }

    def _write_record(self, record: Record, value: Any) -> Any:
        parameters, fields = record.split(value)
        node: dict[str, Any] = {"type": record.name}
        if parameters:
            node["parameters"] = {
                name: self._write_parameter(name, given) for name, given in parameters.items()
            }
        return node | {name: self.write(field) for name, field in fields.items()}

    def _write_parameter(self, name: str, value: Any) -> Any:
        try:
            return self.write(value)
        except NotData:
            if name in _MAY_BE_OMITTED:
                return self.write(Omitted(name_of(value)))
            if name == "device":
                return str(name_of_device(value))
            raise


class Reader:
    def __init__(self, records: Mapping[str, Record], arrays: list[NDArray[Any]]) -> None:
        self._records = records
        self._arrays = arrays
        self._uses = [0] * len(arrays)

    def read(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.read(item) for item in node]
        if not isinstance(node, dict):
            return node
        kind = node.get("type")
        if kind == "array":
            index = node["index"]
            require(isinstance(index, int) and 0 <= index < len(self._uses), "an array is missing")
            self._uses[index] += 1
            require(self._uses[index] <= _MOST_USES, "an array is used too often")
            return self._arrays[index]
        if isinstance(kind, str) and (record := self._records.get(kind)):
            fields = dict(node)
            del fields["type"]
            parameters = self._read_all(fields.pop("parameters", {}))
            return record.join(parameters, self._read_all(fields))
        return self._read_plain(node)

    def _read_plain(self, node: dict[str, Any]) -> Any:
        match node:
            case {"type": "float", "value": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"type": "tuple", "items": list(items)}:
                return tuple(self.read(items))
            case {"type": "dict", "keys": list(keys), "values": list(values)}:
                return dict(zip(self.read(keys), self.read(values), strict=True))
            case {"type": "scalar", "value": {"type": "array"} as array}:
                return self.read(array).reshape(())[()]
            case {"type": "objects", "shape": list(shape), "items": list(items)}:
                return np.fromiter(self.read(items), object, len(items)).reshape(shape)
            case {
                "type": "masked",
                "data": {"type": "array" | "objects"},
                "mask": {"type": "array"},
            }:
                data, mask = self.read(node["data"]), self.read(node["mask"])
                require(mask.dtype == bool and mask.shape == data.shape, "a mask does not fit")
                return np.ma.MaskedArray(data, mask)
            case {"type": "csr_array" | "csr_matrix", "shape": [int(), int()]}:
                return self._read_sparse(node)
            case {"type": str(name)} if name[:1].isupper():
                raise unknown(f"a {name[:60]!r}")
        raise ValueError("a value is malformed")

    def _read_all(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.read(node) for name, node in nodes.items()}

    def _read_sparse(self, node: dict[str, Any]) -> Any:
        """SciPy's own full check lets some bad `indptr` through."""
        n_rows, width = node["shape"]
        data, indices, indptr = (self.read(node[name]) for name in ("data", "indices", "indptr"))
        require(
            data.dtype.kind in "biuf"
            and indices.dtype.kind == indptr.dtype.kind == "i"
            and indptr.shape == (n_rows + 1,)
            and indptr[0] == 0
            and (indptr[1:] >= indptr[:-1]).all()
            and data.shape == indices.shape == (indptr[-1],)
            and are_places(indices, width),
            "a sparse matrix has indices out of range",
        )
        kind = sp.csr_array if node["type"] == "csr_array" else sp.csr_matrix
        return kind((data, indices, indptr), (n_rows, width))
