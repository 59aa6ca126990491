% At least the given number of goals succeed.
theory__at_least(Count, _) :- Count =< 0, !.
theory__at_least(Count, [Goal|Goals]) :-
    ( call(Goal) -> theory__at_least(Count - 1, Goals) ; theory__at_least(Count, Goals) ).
