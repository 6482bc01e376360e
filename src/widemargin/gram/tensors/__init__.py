"""Built-in kernels on a PyTorch device. Only this package imports PyTorch when it is imported.

`link` moves arrays and minds the memory. `terms` computes a tile of values, `product` sums it,
`provider` makes a `Gram` of such tiles, and `cache` keeps its rows.

The solvers stay on the host. A round waits twice: it fetches one tile for SMO, and then sends the
changes to β and fetches the change to the gradient. The map and the sum are separate passes.

PyTorch's global settings are neither changed nor obeyed. Every tensor is made with its type and
device stated, and every float32 product is written in place, which autocast leaves alone.
"""
