%% The input of a partial query: values, and constraints, which are converted to tests like those of the rules.
%%
% Splits the input into a row and tests. Feature = _ adds nothing, but its name is validated.
theory__knowledge(Known, Row, Tests) :-
    theory__pairs_and_tests(Known, Pairs, Tests),
    findall(Name = Value,
            ( theory__member(Name = Given, Pairs), ( var(Given) -> Value = missing ; Value = Given ) ),
            Filled),
    theory__partial_row(Filled, Checked),
    findall(Name = Value,
            ( theory__member(Name = Value, Checked), theory__value(Pairs, Name, Given), nonvar(Given) ),
            Row).

theory__pairs_and_tests(Known, _, _) :- ( var(Known) ; Known = [Item|_], var(Item) ), !, theory__given(Known).
theory__pairs_and_tests([], [], []) :- !.
theory__pairs_and_tests([Name = Value|Known], [Name = Value|Pairs], Tests) :- !,
    theory__pairs_and_tests(Known, Pairs, Tests).
theory__pairs_and_tests([Item|Known], Pairs, [Test|Tests]) :-
    theory__given(Item),
    theory__constraint(Item, Test),
    !,
    theory__pairs_and_tests(Known, Pairs, Tests).
theory__pairs_and_tests(Other, _, _) :- theory__throw(not_a_list_of_pairs(Other)).

%% Fails for a term that is not a constraint, and throws for one that is invalid for its feature.
theory__constraint(at_least(Count, Items), at_least(Count, Tests)) :- !,
    integer(Count), Count >= 0,
    theory__counted_constraints(Items, Tests).
theory__constraint(Item, Test) :- theory__plain_constraint(Item, Test).

%% at_least also needs the negation of each member, and a span cannot exclude single numbers.
theory__counted_constraints([], []).
theory__counted_constraints([Item|Items], [Test|Tests]) :-
    theory__plain_constraint(Item, Test),
    ( theory__parts(Test, Name, among([_|_]), _) -> theory__needs(Name, [_|_], Item) ; true ),
    theory__counted_constraints(Items, Tests).

theory__plain_constraint(Name > Value, Name > Low) :- theory__end(Name, Value, Name > Value, Low).
theory__plain_constraint(Name =< Value, Name =< High) :- theory__end(Name, Value, Name =< Value, High).
theory__plain_constraint(Name >= Value, Name > Low) :-
    theory__end(Name, Value, Name >= Value, Least),
    theory__just_below(Name, Least, Low).
theory__plain_constraint(Name < Value, Name =< High) :-
    theory__end(Name, Value, Name < Value, Beyond),
    theory__just_below(Name, Beyond, High).
theory__plain_constraint(Name = Value, Test) :- theory__plain_constraint(one_of(Name, [Value]), Test).
theory__plain_constraint(Name \= Value, Test) :- theory__plain_constraint(none_of(Name, [Value]), Test).
theory__plain_constraint(one_of(Name, Given), Test) :-
    theory__needs(Name, _, one_of(Name, Given)),
    theory__present_values(Name, Given, Values),
    ( theory__in(missing, Given) -> Test = or_missing(one_of(Name, Values)) ; Test = one_of(Name, Values) ).
theory__plain_constraint(none_of(Name, Given), none_of(Name, Values)) :-
    theory__present_values(Name, Given, Values),
    ( Values == [] -> theory__needs(Name, _, none_of(Name, Given)) ; theory__needs(Name, [_|_], none_of(Name, Given)) ).
theory__plain_constraint(is_missing(Name), is_missing(Name)) :- theory__needs(Name, _, is_missing(Name)).
theory__plain_constraint(not_missing(Name), not_missing(Name)) :- theory__needs(Name, _, not_missing(Name)).
theory__plain_constraint(or_missing(Item), or_missing(Test)) :- theory__plain_constraint(Item, Test).

%% Throws unless the feature's values are a span or a list, as the constraint needs.
theory__needs(Name, Values, Item) :-
    theory__kind(Name, Kind),
    ( theory__column(Name, Values, _) -> true ; throw(error(domain_error(constraint_on(Kind), Item), _)) ).

theory__end(Name, Value, Item, End) :-
    theory__needs(Name, span(_, _), Item),
    theory__checked_value(Name, Value, End),
    ( End == missing -> theory__kind(Name, Kind), theory__throw(wrong_kind(Kind, Name = Value)) ; true ).

theory__present_values(Name, Given, Values) :-
    theory__checked_values(Given, Name, Checked),
    theory__distinct(Checked, [missing], Values).

%% The greatest value below a number, since a span excludes its lower bound and includes its upper one. There is no
%% portable nextafter, so this subtracts one or two ULPs, and stops at any threshold in between.
theory__just_below(Name, Number, Below) :-
    Step is abs(Number) * 2.3e-16 + 1.0e-307,
    (   theory__is_whole(Name), abs(Number) < 1.0e15 -> Below is ceiling(Number * 1.0) - 1
    ;   theory_cut(Name, Cut, _, _), Cut < Number, Cut >= Number - Step -> Below = Cut
    ;   Below is Number - Step
    ).

theory__is_whole(Name) :- theory_feature(Name, Kind), theory__in(Kind, [integer, date, datetime, time, period]).

%% The parts of each atomic test among the constraints.
theory__constrained(Constraints, Name, Core, Missing) :-
    theory__member(Constraint, Constraints),
    ( Constraint = at_least(_, Tests) -> theory__member(Test, Tests) ; Test = Constraint ),
    theory__parts(Test, Name, Core, Missing).
