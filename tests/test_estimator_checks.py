"""scikit-learn's own conformance checks, with no expected failure."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

ESTIMATORS = [
    SVC(),
    SVC(kernel="linear"),
    NuSVC(),
    SVR(),
    NuSVR(),
    OneClassSVM(),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_check(estimator, check):
    check(estimator)
