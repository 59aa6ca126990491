%% Row validation, which all public predicates share. The resulting row has its times as numbers.
%%
% An omitted feature is an error, not a missing value.
theory__whole_row(Given, Row) :-
    theory__partial_row(Given, Row),
    theory_inputs(Names),
    (   theory__member(Name, Names), \+ theory__value(Row, Name, _)
    ->  theory__throw(no_value_for(Name))
    ;   true
    ).

theory__partial_row(Given, Row) :- theory__given(Given), theory__pairs(Given, Row).

theory__given(Term) :- ground(Term), !.
theory__given(_) :- throw(error(instantiation_error, _)).

%% Throws unless each item is Feature = Value, with a known feature, given once, and a value of its kind.
theory__pairs([], []) :- !.
theory__pairs([Name = Value|Given], [Name = Counted|Row]) :- !,
    theory__kind(Name, Kind),
    (   theory__value(Given, Name, _) -> theory__throw(two_values_for(Name))
    ;   Kind == categorical, atomic(Value), \+ theory_seen(Name, _, _) -> Counted = Value
    ;   theory__checked_value(Name, Value, Counted)
    ),
    theory__pairs(Given, Row).
theory__pairs(Other, _) :- theory__throw(not_a_list_of_pairs(Other)).

%% A misspelled category has the right type, and the error of theory__check lists the known ones.
theory__checked_value(Name, Value, Counted) :-
    theory__kind(Name, Kind),
    (   ( Kind == text ; Value == missing ) -> true
    ;   theory__type(Name, Type),
        (   theory__is(Type, Value) -> true
        ;   Kind == categorical, ( atom(Value) ; number(Value) ) -> theory__check(Name, Type, Value)
        ;   theory__throw(wrong_kind(Kind, Name = Value))
        )
    ),
    theory__counted(Name, Value, Counted).

theory__checked_values([], _, []) :- !.
theory__checked_values([Value|Values], Name, [Counted|Rest]) :- !,
    theory__checked_value(Name, Value, Counted),
    theory__checked_values(Values, Name, Rest).
theory__checked_values(Other, _, _) :- theory__throw(not_a_list(Other)).

theory__kind(Name, Kind) :- theory_feature(Name, Kind), !.
theory__kind(Name, _) :- theory__throw(unknown_feature(Name)).

%% The type against which checks.pl validates a feature's values.
theory__type(Name, Type) :-
    theory_feature(Name, Kind),
    !,
    (   Kind == categorical -> theory__column(Name, Known, _), Type = one_of(Known)
    ;   theory__kind_type(Kind, Type)
    ).

theory__kind_type(boolean, Type) :- !, Type = boolean.
theory__kind_type(Kind, Type) :- theory__in(Kind, [date, datetime, time]), !, Type = valid(Kind).
theory__kind_type(_, number).

%% The training domain of any column except a text column.
theory__column(Name, Values, Missing) :- theory_seen(Name, Seen, SeenMissing), !, Values = Seen, Missing = SeenMissing.
theory__column(Name, Values, Missing) :- theory__unused(Name, Values, Missing), !.
