"""How PTX without debugging entries tells a trace what its source did: by assigning to registers with these names."""

NAMED_REGISTER = "%variable_"
"""The prefix of each. What follows is a variable's name, or one of those below, which no variable can have."""

CONDITION = "0condition"
CALL = "0call_"
"""Is followed by the name of the function that begins."""
RETURN = "0return"
