"""The kinds of feature. The command line checks them before it imports anything heavy."""

PERIODS = {"hour": 86_400, "weekday": 7, "month": 12}  # the steps in a full circle
KINDS = ("number", "log", "category", *PERIODS)

# Two kinds that no model has. The first leaves the choice to the column's type. The second hands a column's
# values on in `Block.kept`, to be counted, and leaves its place in the rows unset.
DEFAULT, COUNTED = "default", "counted"
