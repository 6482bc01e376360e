"""The one quadratic programme behind every kernel SVM.

    maximise  pᵀβ − ½ βᵀKβ   subject to  lower ≤ β ≤ upper  and  Σβ fixed

The ν forms split the variables into two groups and fix the sum of each. With the gradient
g = p − Kβ, a point is optimal when, in each group, no variable that can rise has a larger gradient
than one that can fall. The largest such difference is the *violation*, LIBSVM's stopping quantity.
"""
