"""scikit-learn's interface: check the input, pose the problem, keep the answer as arrays."""
