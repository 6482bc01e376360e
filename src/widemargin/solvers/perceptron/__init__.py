"""The perceptron: on each mistake, add the row to the classifier with the sign of its label.

One pass serves all outputs, each of which learns its class against the rest. `learners` has the
linear and the kernel form, which differ only in how they hold the classifier. `progress` says when
an output is to stop, and `passes` runs them until all have.
"""
