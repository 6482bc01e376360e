"""Model files: our own, LIBSVM's and ONNX.

Every later release must read our format. So a new parameter's default must keep the old behaviour,
new fitted state needs an `optional` field, a renamed attribute keeps its name in the file through
`Field(rule, "new_name")`, and a changed meaning needs a new `VERSION` and code that reads the old
one. The files in tests/models are never regenerated: running tests/test_storage_versions.py as a
script adds only those that are missing.
"""

from widemargin.storage.archive import ModelFileError
from widemargin.storage.libsvm import load_libsvm, save_libsvm
from widemargin.storage.native import load, save
from widemargin.storage.onnx import to_onnx

__all__ = ["ModelFileError", "load", "load_libsvm", "save", "save_libsvm", "to_onnx"]
