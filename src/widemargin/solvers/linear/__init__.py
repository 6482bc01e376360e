"""Linear SVMs, at a cost that is linear in the number of rows.

With the gradient g = p − Xw − b, every loss is a maximum over one dual variable for each row:

    minimise  ½‖w‖² + ½ρb² + Σᵢ max { βᵢgᵢ − ½qᵢβᵢ² : lowerᵢ ≤ βᵢ ≤ upperᵢ }

`newton` solves this whatever the conditioning. `coordinates` is quicker on easy, wide data, so
there it goes first. `lasso` and `joint` are the L1 penalty and Crammer and Singer's loss.
"""
