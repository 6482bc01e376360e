"""The perceptron: on each mistake, add the row to the classifier with the sign of its label.

One pass serves all outputs, each of which learns its class against the rest. The `linear` and the
`kernel` form differ only in how they hold the classifier. `progress` says when an output is to
stop, and `passes` runs them, in the `orders` drawn, until all have.
"""
