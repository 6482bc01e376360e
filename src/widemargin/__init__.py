"""Fast, certified support vector machines with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin.runtime.garbage import collection_paused

if TYPE_CHECKING:
    from widemargin import datasets as datasets
    from widemargin import kernels as kernels
    from widemargin import plot as plot
    from widemargin.estimators.linear_svc import LinearSVC as LinearSVC
    from widemargin.estimators.linear_svr import LinearSVR as LinearSVR
    from widemargin.estimators.one_class import OneClassSVM as OneClassSVM
    from widemargin.estimators.perceptron import Perceptron as Perceptron
    from widemargin.estimators.regularisation import c_from_lambda as c_from_lambda
    from widemargin.estimators.regularisation import l1_min_c as l1_min_c
    from widemargin.estimators.ridge import KernelRidge as KernelRidge
    from widemargin.estimators.svc import SVC as SVC
    from widemargin.estimators.svc import NuSVC as NuSVC
    from widemargin.estimators.svr import SVR as SVR
    from widemargin.estimators.svr import NuSVR as NuSVR
    from widemargin.solvers.outcome import Certificate as Certificate
    from widemargin.storage import ModelFileError as ModelFileError
    from widemargin.storage import load as load
    from widemargin.storage import load_libsvm as load_libsvm
    from widemargin.storage import save as save
    from widemargin.storage import save_libsvm as save_libsvm
    from widemargin.storage import to_onnx as to_onnx
    from widemargin.tuning.estimators import SVCCV as SVCCV
    from widemargin.tuning.estimators import SVRCV as SVRCV
    from widemargin.tuning.estimators import KernelRidgeCV as KernelRidgeCV

__version__ = "0.1.0.dev0"

# Imported on first use, so that the command line can answer without loading scikit-learn.
_HOMES = {
    "Certificate": "solvers.outcome",
    "KernelRidge": "estimators.ridge",
    "LinearSVC": "estimators.linear_svc",
    "LinearSVR": "estimators.linear_svr",
    "NuSVC": "estimators.svc",
    "NuSVR": "estimators.svr",
    "OneClassSVM": "estimators.one_class",
    "Perceptron": "estimators.perceptron",
    "SVC": "estimators.svc",
    "SVR": "estimators.svr",
    "c_from_lambda": "estimators.regularisation",
    "l1_min_c": "estimators.regularisation",
    "ModelFileError": "storage",
    "SVCCV": "tuning.estimators",
    "SVRCV": "tuning.estimators",
    "KernelRidgeCV": "tuning.estimators",
    "save": "storage",
    "load": "storage",
    "save_libsvm": "storage",
    "load_libsvm": "storage",
    "to_onnx": "storage",
}
_MODULES = ["datasets", "kernels", "plot"]
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        with collection_paused():
            globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
