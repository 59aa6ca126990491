% The input of an equation: the value or, if it is missing, the fill value.
theory__or(Value, Fill, Used) :- ( Value == missing -> Used = Fill ; Used = Value ).
