"""Linear SVMs, at a cost that is linear in the number of rows.

With the gradient g = p − Xw − b, every loss is a maximum over one dual variable for each row:

    minimise  ½‖w‖² + ½ρb² + Σᵢ max { βᵢgᵢ − ½qᵢβᵢ² : lowerᵢ ≤ βᵢ ≤ upperᵢ }

`newton` solves this whatever the conditioning. Quicker methods go first where they suit: `sprint`
on few, narrow rows, and `coordinates` on wide ones or at low costs. One judge decides whether any
has finished. `lasso` and `joint` are the L1 penalty and Crammer and Singer's loss.
"""
