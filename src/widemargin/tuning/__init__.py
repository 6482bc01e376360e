"""Cross-validated searches that share their work.

A *cell* is one choice of parameters. A *stage* is the rows that some folds share: all folds, or one
that has its own preprocessor or `gamma="scale"`. A *unit* is one kernel's cells on one stage.

An *engine*, in `svm` or `ridge`, scores a unit's cells together. A pair of classes has one stored
matrix for all folds and costs, and each solution seeds the next. Ridge solves all folds and alphas
on one product with the kernel. Whatever an engine cannot share gets plain, warm-started fits.
"""
