% The number that a table lists for a category, or else the default.
theory__by(_, [], Other, Other).
theory__by(Value, [Category = Listed|Table], Other, Number) :-
    ( Value == Category -> Number = Listed ; theory__by(Value, Table, Other, Number) ).
