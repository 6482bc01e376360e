"""The kernel matrix as an operator. Solvers and prediction reach a kernel only through it."""
