%% Counterfactuals. This is the search of reasoning/counterfactuals.py, step for step; change the two together.
%% A box is a list of domains, as in regions.pl. A point is a list of Feature = Value inside a box.
%% library.py documents the lines that start with two percent signs.
%%
% theory_change(+Row, +Wanted, +Fixed, -Changes, -Cost): the cheapest Changes, a list of Feature = NewValue, that give
% Wanted without changing the features in Fixed. It fails if there are none. A numeric change costs its fraction
% of the feature's range; changing a category, or replacing a missing value, costs 1.
theory_change(Given, Wanted, Fixed, Changes, Cost) :-
    theory__whole_row(Given, Row),
    theory__goal(Wanted, Goal),
    theory__given([Fixed]),
    theory__names(Fixed),
    theory_inputs(Names),
    findall(Domain, ( theory__member(Name, Names), theory__freedom(Name, Row, Fixed, Domain) ), Start),
    findall(Node,
            ( theory__candidate(Goal, Rule, Tests), theory__all_pass(Tests, Start, Domains),
              theory__node(Row, Goal, Rule, Domains, Node) ),
            Nodes),
    theory__queued(Nodes, [], Queue),
    theory__search(Queue, Row, Goal, 20000, Point, Least),
    !,
    findall(Name = New,
            ( theory__member(Name = New, Point), theory__value(Row, Name, Old), \+ theory__same(Old, New) ),
            Changed),
    theory__as_given(Given, Changed, Changes),
    Cost = Least.

%% Throws unless the argument is a list of the theory's features.
theory__names([]) :- !.
theory__names([Name|Names]) :- !, theory__kind(Name, _), theory__names(Names).
theory__names(Other) :- theory__throw(not_a_list(Other)).

%% 3 and 3.0 are the same value.
theory__same(Old, New) :- ( number(Old), number(New) -> Old =:= New ; Old == New ).

%% The allowed domain of a feature. The row's own value comes first, and only it may be missing or unseen.
%% if one_hot
theory__freedom(Name, Row, Fixed, Domain) :-
    theory__group_of(Name, Group, Complete, _), !,
    theory__group_freedom(Name, Group, Complete, Row, Fixed, Domain).
%% end
theory__freedom(Name, Row, Fixed, Domain) :-
    theory__value(Row, Name, Value),
    theory_seen(Name, Values, _),
    (   theory__in(Name, Fixed) -> Domain = (Name = Value)
    ;   Value == missing -> Domain = free(Name, Values, yes)
    ;   Values = span(_, _) -> Domain = free(Name, Values, no)
    ;   Domain = free(Name, [Value|Values], no)
    ).

% Best-first search. A node holds the cheapest point of a box in its rule; if that is no solution, the box is split.
theory__search([node(Cost, Rule, Domains, Point, Split)|Queue], Row, Goal, Steps, Found, Least) :-
%% if products
    theory__relaxed(Rule, Goal, Relaxed),
    (   Split == none, theory__fired(Point, _, Output), theory__meets(Relaxed, Output)
%% else
    (   Split == none, theory__fired(Point, _, Output), theory__meets(Goal, Output)
%% end
    ->  Found = Point, Least = Cost
    ;   Steps =:= 0
    ->  theory__throw(too_many_search_steps)
    ;   findall(Node,
                ( theory__part(Split, Rule, Point, Domains, Part), theory__node(Row, Goal, Rule, Part, Node) ),
                Nodes),
        theory__queued(Nodes, Queue, Next),
        Left is Steps - 1,
        theory__search(Next, Row, Goal, Left, Found, Least)
    ).

%% The parts into which a node's box is split. If Split is none, an earlier rule covers the point, and the parts are
%% those in which that rule fails. Otherwise Split is a test, and they are those in which it passes and fails.
theory__part(none, Rule, Point, Domains, Part) :- !,
    theory__fired(Point, First, _),
    First < Rule,
    theory_rule_info(First, Tests, _, _, _),
    theory__one_fails(Tests, Domains, Part).
%% if one_hot
theory__part(each_setting(Names), _, _, Domains, Part) :- !, theory__each_setting(Domains, Names, Part).
%% end
theory__part(Test, _, _, Domains, Part) :-
    theory__member(Verdict, [yes, no]),
    theory__narrow(Test, Verdict, Domains, Part).

%% The queue is sorted by cost, with ties in insertion order. tuProlog has no sort/2.
theory__queued([], Queue, Queue).
theory__queued([Node|Nodes], Before, After) :-
    theory__inserted(Before, Node, Between),
    theory__queued(Nodes, Between, After).

theory__inserted([First|Rest], Node, [First|Later]) :-
    arg(1, First, Cheaper), arg(1, Node, Cost), Cheaper =< Cost, !,
    theory__inserted(Rest, Node, Later).
theory__inserted(Queue, Node, [Node|Queue]).

%% Fails if the box contains no feasible row.
theory__node(Row, Goal, Rule, Domains, node(Cost, Rule, Domains, Point, Split)) :-
    theory__nearest_point(Domains, Row, Nearest),
%% if products
    theory__relaxed(Rule, Goal, Relaxed),
    theory__adjusted(Rule, Relaxed, Domains, Nearest, Point, Split),
%% else
    theory__adjusted(Rule, Goal, Domains, Nearest, Point, Split),
%% end
%% if lookups
    theory__cost(Point, Row, 0, SoFar),
    (   Split = one_of(_, _)
%% if products
    ->  theory__further_cost(Rule, Relaxed, Domains, Row, Point, Further), Cost is SoFar + Further
%% else
    ->  theory__further_cost(Rule, Goal, Domains, Row, Point, Further), Cost is SoFar + Further
%% end
    ;   Cost = SoFar
    ),
%% else
    theory__cost(Point, Row, 0, Cost),
%% end
    !.

%% Each feature keeps its value if that is in its domain, and otherwise takes the nearest value in the domain.
theory__nearest_point([], _, []).
%% if one_hot
theory__nearest_point([one_hot(Names, [Assignment|_])|Domains], Row, Point) :- !,
    theory__setting_pairs(Assignment, Names, Pairs),
    theory__nearest_point(Domains, Row, Rest),
    theory__append(Pairs, Rest, Point).
%% end
theory__nearest_point([Domain|Domains], Row, [Name = New|Point]) :-
    arg(1, Domain, Name),
    theory__value(Row, Name, Old),
    once(theory__nearest(Domain, Old, New)),
    theory__nearest_point(Domains, Row, Point).

theory__nearest(_ = Value, _, Value).
theory__nearest(free(_, _, yes), _, missing).
theory__nearest(free(_, [Value|_], _), _, Value).
theory__nearest(free(Name, span(Low, High), _), Old, New) :-
    (   number(Old), theory__ordered(Old, High), ( Low == open -> true ; Old > Low )
    ->  New = Old
    ;   theory__landings(Name, Low, High, Least, Most),
        theory__origin(Name, Old, Origin),
        ( \+ theory__ordered(Least, Origin) -> New = Least ; \+ theory__ordered(Origin, Most) -> New = Most ; New = Origin )
    ).

% The minimum and maximum value that a change may propose inside a span.
theory__landings(Name, Low, High, Least, Most) :-
    ( Low == open -> Least = open ; theory_cut(Name, Low, _, Above) -> Least = Above ; Least is Low + 1 ),
    ( theory_cut(Name, High, Below, _) -> Most = Below ; Most = High ),
%% if times_of_day
    ( theory_feature(Name, time) -> theory__ordered(Least, 86399), theory__ordered(0, Most) ; true ),
%% end
    theory__ordered(Least, Most).

%% A missing number starts at the midpoint of its range.
theory__origin(Name, missing, Middle) :- !, theory_scale(Name, _, Middle).
theory__origin(_, Value, Value).

%% Adds the cost of each feature of a point to the third argument.
theory__cost([], _, Cost, Cost).
%% if one_hot
theory__cost([Name = New|Point], Row, Before, Cost) :-
    theory__group_of(Name, Group, _, _), !,
    theory__group_cost(Group, [Name = New|Point], Row, Own, Rest),
    After is Before + Own,
    theory__cost(Rest, Row, After, Cost).
%% end
theory__cost([Name = New|Point], Row, Before, Cost) :-
    theory__value(Row, Name, Old),
    (   theory__same(Old, New) -> After = Before
    ;   theory_scale(Name, Weight, Middle)
    ->  ( Old == missing -> After is Before + (1 + Weight * abs(New - Middle)) ; After is Before + Weight * abs(New - Old) )
    ;   After is Before + 1
    ),
    theory__cost(Point, Row, After, Cost).
