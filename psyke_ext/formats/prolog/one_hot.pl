%% Mirrors rules/one_hot.py, for theories that use a column of a one-hot group.
%%
% The columns of a one-hot group share a domain, one_hot(Names, Assignments). An assignment is on(Name), all_off,
% or given(Row) for a row's original values.
theory__group_of(Name, Group, Complete, Missing) :-
    theory__one_hot(Group, Complete, Missing),
    theory__in(Name, Group),
    !.

theory__setting_value(given(Row), Name, Value) :- !, theory__value(Row, Name, Value).
theory__setting_value(Assignment, Name, Value) :-
    ( Assignment == on(Name) -> Values = [true, 1] ; Values = [false, 0] ),
    ( theory_feature(Name, boolean) -> Values = [Value, _] ; Values = [_, Value] ).

theory__setting_pairs(Assignment, Names, Pairs) :-
    findall(Name = Value, ( theory__member(Name, Names), theory__setting_value(Assignment, Name, Value) ), Pairs).

theory__is_on(Value) :- ( number(Value) -> Value =\= 0 ; Value == true ).

% The assignments of Names, a subset of the columns in Group. An omitted column may be the active one.
theory__assignments(Names, Group, Complete, Assignments) :-
    findall(on(Name), theory__member(Name, Names), OneOn),
    ( Complete == yes, Names == Group -> Assignments = OneOn ; Assignments = [all_off|OneOn] ).

% The allowed domain of a group: the row's own values, and the assignments that preserve Fixed.
% It is given for the first of the group's columns that the rules use, and fails for the others.
theory__group_freedom(Name, Group, Complete, Row, Fixed, one_hot(Names, [given(Row)|Others])) :-
    theory_inputs(Inputs),
    once(( theory__member(First, Group), theory__in(First, Inputs) )),
    First == Name,
    findall(Column, ( theory__member(Column, Group), theory__value(Row, Column, _) ), Names),
    theory__assignments(Names, Group, Complete, Assignments),
    findall(Held, ( theory__member(Held, Group), theory__in(Held, Fixed) ), HeldNames),
    findall(Assignment,
            ( theory__member(Assignment, Assignments),
              theory__agrees(Assignment, HeldNames, Row), \+ theory__agrees(Assignment, Names, Row) ),
            Others).

theory__agrees(_, [], _).
theory__agrees(Assignment, [Name|Names], Row) :-
    theory__value(Row, Name, Old),
    theory__setting_value(Assignment, Name, New),
    theory__same(Old, New),
    theory__agrees(Assignment, Names, Row).

% The domain of a group's unknown columns that are among Inputs. It is given for the first of them.
theory__group_start(Name, Group, Complete, Inputs, Known, one_hot(Names, Assignments)) :-
    findall(Column, ( theory__member(Column, Group), \+ theory__value(Known, Column, _) ), Unknown),
    findall(Column, ( theory__member(Column, Unknown), theory__in(Column, Inputs) ), Names),
    Names = [Name|_],
    (   theory__member(Other, Group), theory__value(Known, Other, Value), theory__is_on(Value)
    ->  Assignments = [all_off]
    ;   theory__assignments(Names, Unknown, Complete, Assignments)
    ).

% The tests that allow only these assignments: one column is on, or each of the others is off.
theory__group_test(_, [on(Name)], Test) :- !,
    ( theory_feature(Name, boolean) -> Test = one_of(Name, [true]) ; Test = (Name > 0) ).
theory__group_test(Names, Assignments, Test) :-
    theory__member(Name, Names),
    \+ theory__in(on(Name), Assignments),
    ( theory_feature(Name, boolean) -> Test = one_of(Name, [false]) ; Test = (Name =< 0) ).

% Another category costs 1, however many of the group's columns change. Rest is the point without them.
theory__group_cost(Group, Point, Row, Cost, Rest) :-
    findall(Name = Value, ( theory__member(Name = Value, Point), \+ theory__in(Name, Group) ), Rest),
    (   theory__member(Column = New, Point), theory__in(Column, Group), theory__value(Row, Column, Old), \+ theory__same(Old, New)
    ->  Cost = 1
    ;   Cost = 0
    ).

% The domains with a group restricted to each of its assignments in turn.
theory__each_setting([one_hot(Names, Assignments)|Rest], Names, [one_hot(Names, [Assignment])|Rest]) :- !,
    theory__member(Assignment, Assignments).
theory__each_setting([Domain|Before], Names, [Domain|After]) :- theory__each_setting(Before, Names, After).
%% if equations

% A group that has a column in the equation and more than one remaining assignment.
theory__open_group(Variables, Domains, Names) :-
    theory__member(Name * _, Variables),
    theory__member(one_hot(Names, [_, _|_]), Domains),
    theory__in(Name, Names).
%% end
