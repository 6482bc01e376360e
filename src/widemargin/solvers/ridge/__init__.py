"""Ridge regression: the linear system (K + αI)c = y.

`system` states it, `product` multiplies by it and `kept` stores a small one. `cholesky` inverts it,
and `nystrom` does so approximately; `inverse` chooses between them. `search` minimises the
residual, and `solve` sets the precision and certifies the answer. `linear` poses the system in the
smaller of n and d, and `normal` inverts it in d.
"""
