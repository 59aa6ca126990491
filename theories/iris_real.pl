% 4 rules for species, extracted by REAL. The first match gives the answer.
% Call species/5, below the rules, with the atom missing for an absent value.
% For explanations, see species_why/5, _why_not/4, _change/5 and _possible/4 further down.
%
%   SepalLengthCm  sepal length (cm) (numeric)
%   PetalLengthCm  petal length (cm) (numeric)
%   PetalWidthCm   petal width (cm) (numeric)
%   Species        species (the answer)

% Rule 1: support 50 rows, fidelity 1.000
species_rule(1, _, PetalLengthCm, _, 'setosa') :-
    number(PetalLengthCm), PetalLengthCm =< 2.5.

% Rule 2: support 45 rows, fidelity 1.000
species_rule(2, _, PetalLengthCm, _, 'versicolor') :-
    ( number(PetalLengthCm), PetalLengthCm =< 4.75 ; PetalLengthCm == missing ).

% Rule 3: support 3 rows, fidelity 1.000
species_rule(3, SepalLengthCm, _, PetalWidthCm, 'versicolor') :-
    ( number(SepalLengthCm), SepalLengthCm =< 6.15 ; SepalLengthCm == missing ),
    number(PetalWidthCm), PetalWidthCm > 0.8, PetalWidthCm =< 1.75.

% Rule 4, the default: support 52 rows, fidelity 1.000
species_rule(4, _, _, _, 'virginica').

% Takes every column, in order, and succeeds once.
species(SepalLengthCm, _SepalWidthCm, PetalLengthCm, PetalWidthCm, Species) :-
    species_given([SepalLengthCm, PetalLengthCm, PetalWidthCm]),
    species_rule(_, SepalLengthCm, PetalLengthCm, PetalWidthCm, Answer),
    !,
    Species = Answer.

% An unbound input would fail every test and so get the default answer; refuse it instead.
species_given(Inputs) :- ground(Inputs), !.
species_given(_) :- throw(error(instantiation_error, species_given/1)).

% The value is one of those listed.
species_in(Value, [First|_]) :- Value == First, !.
species_in(Value, [_|Rest]) :- species_in(Value, Rest).

%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%
% The same rules as data.

% species_rule_info(Rule, Tests, Output, Support, Fidelity): the rules as data.
species_rule_info(1, ['petal length (cm)' =< 2.5], 'setosa', 50, 1).
species_rule_info(2, [or_missing('petal length (cm)' =< 4.75)], 'versicolor', 45, 1).
species_rule_info(3,
        [or_missing('sepal length (cm)' =< 6.15), 'petal width (cm)' > 0.8, 'petal width (cm)' =< 1.75],
        'versicolor', 3, 1).
species_rule_info(4, [], 'virginica', 52, 1).

% species_feature(Name, Kind): every column.
species_feature('sepal length (cm)', numeric).
species_feature('sepal width (cm)', numeric).
species_feature('petal length (cm)', numeric).
species_feature('petal width (cm)', numeric).

% species_inputs(Names): the features that rules use.
species_inputs(['sepal length (cm)', 'petal length (cm)', 'petal width (cm)']).

% species_outcomes(Kind): numbers, or classes(Labels).
species_outcomes(classes(['setosa', 'versicolor', 'virginica'])).

% species_seen(Name, Values, Missing): what training showed.
species_seen('sepal length (cm)', span(open, open), no).
species_seen('petal length (cm)', span(open, open), no).
species_seen('petal width (cm)', span(open, open), no).

% species_scale(Name, Weight, Middle): the cost of one unit of change, and a typical value.
species_scale('sepal length (cm)', 0.27777777777777773, 6).
species_scale('petal length (cm)', 0.1694915254237288, 4).
species_scale('petal width (cm)', 0.4166666666666667, 1.3).

% species_cut(Name, Threshold, Below, Above): where a change lands on either side of a threshold.
species_cut('sepal length (cm)', 6.15, 6.15, 6.16).
species_cut('petal length (cm)', 2.5, 2.5, 2.51).
species_cut('petal length (cm)', 4.75, 4.75, 4.76).
species_cut('petal width (cm)', 0.8, 0.8, 0.81).
species_cut('petal width (cm)', 1.75, 1.75, 1.76).

%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%
% The reasoning library. Its predicates with a signature in their comment are public.

% species_predict(+Row, ?Output): a row is a list of Feature = Value, with every feature that the rules use.
species_predict(Row, Output) :-
    species_whole_row(Row),
    species_fired(Row, _, Output).

% species_why(+Row, ?Output, -Rule, -Tests, -RuledOut): the rule that fires and its tests. RuledOut has a term
% rule(Number, Output, FailedTests) for each earlier rule with another output.
species_why(Row, Output, Rule, Tests, RuledOut) :-
    species_whole_row(Row),
    species_fired(Row, Rule, Output),
    species_rule_info(Rule, Tests, Own, _, _),
    findall(rule(Number, Other, Failed),
            ( species_rule_info(Number, Earlier, Other, _, _), Number < Rule, Other \== Own,
              species_failed(Earlier, Row, Failed) ),
            RuledOut).

% species_why_not(+Row, +Wanted, -Rule, -Reason): for each rule that could give Wanted, why it does not. Reason is
% fails(Tests), preceded_by(Rule) or gives(Number). There is no solution if the row does get Wanted.
% Wanted is a class or, for numbers, a number, at_least(Low), at_most(High) or between(Low, High).
species_why_not(Row, Wanted, Rule, Reason) :-
    species_whole_row(Row),
    species_goal(Wanted, Goal),
    \+ ( species_fired(Row, _, Answer), species_meets(Goal, Answer) ),
    species_candidate(Goal, Rule, Tests),
    species_failed(Tests, Row, Failed),
    (   Failed \== [] -> Reason = fails(Failed)
    ;   species_fired(Row, First, Output),
        ( First < Rule -> Reason = preceded_by(First) ; Reason = gives(Output) )
    ).

species_fired(Row, Rule, Output) :-
    species_inputs(Names),
    species_arguments(Names, Row, Answer, Arguments),
    Call =.. [species_rule, First|Arguments],
    call(Call),
    !,
    Rule = First, Output = Answer.

species_arguments([], _, Last, [Last]).
species_arguments([Name|Names], Row, Last, [Value|Values]) :-
    species_value(Row, Name, Value),
    species_arguments(Names, Row, Last, Values).

species_value([Name = Found|_], Name, Value) :- !, Value = Found.
species_value([_|Row], Name, Value) :- species_value(Row, Name, Value).

species_failed(Tests, Row, Failed) :-
    findall(Test, ( member(Test, Tests), \+ species_holds(Test, Row) ), Failed).

species_holds(at_least(Count, Tests), Row) :- !,
    findall(Test, ( member(Test, Tests), species_holds(Test, Row) ), Held),
    species_length(Held, Number),
    Number >= Count.
species_holds(Test, Row) :-
    species_parts(Test, Name, Core, Missing),
    species_value(Row, Name, Value),
    species_passes(Value, Core, Missing).

species_length([], 0).
species_length([_|Items], Length) :- species_length(Items, Shorter), Length is Shorter + 1.

% A plain test is a feature, a core that judges values, and whether a missing value passes.
species_parts(Name > Low, Name, above(Low), no).
species_parts(Name =< High, Name, up_to(High), no).
species_parts(one_of(Name, Values), Name, among(Values), no).
species_parts(none_of(Name, Values), Name, besides(Values), no).
species_parts(is_missing(Name), Name, among([]), yes).
species_parts(not_missing(Name), Name, besides([]), no).
species_parts(or_missing(Test), Name, Core, yes) :- species_parts(Test, Name, Core, _).

species_passes(missing, _, Missing) :- !, Missing == yes.
species_passes(Value, above(Low), _) :- Value > Low.
species_passes(Value, up_to(High), _) :- Value =< High.
species_passes(Value, among(Values), _) :- species_in(Value, Values).
species_passes(Value, besides(Values), _) :- \+ species_in(Value, Values).

species_goal(Wanted, Goal) :-
    species_given([Wanted]),
    (   species_outcomes(classes(Classes)), species_in(Wanted, Classes) -> Goal = class(Wanted)
    ;   species_outcomes(numbers), species_range(Wanted, Low, High) -> Goal = range(Low, High)
    ;   throw(unknown_outcome(Wanted))
    ).

species_range(Number, Number, Number) :- number(Number).
species_range(at_least(Low), Low, open) :- number(Low).
species_range(at_most(High), open, High) :- number(High).
species_range(between(Low, High), Low, High) :- number(Low), number(High), Low =< High.

species_meets(class(Wanted), Output) :- Output == Wanted.
species_meets(range(Low, High), Output) :- species_ordered(Low, Output), species_ordered(Output, High).

species_ordered(Low, High) :- ( ( Low == open ; High == open ) -> true ; Low =< High ).

species_candidate(Goal, Rule, Tests) :-
    species_rule_info(Rule, Tests, Output, _, _),
    ( Output = equation(_, _) -> true ; species_meets(Goal, Output) ).

% A slip in a row must not pass for a missing value.
species_whole_row(Row) :-
    species_partial_row(Row),
    species_inputs(Names),
    (   member(Name, Names), \+ species_value(Row, Name, _)
    ->  throw(no_value_for(Name))
    ;   true
    ).

species_partial_row(Row) :- species_given([Row]), species_pairs(Row).

species_pairs([]) :- !.
species_pairs([Name = Value|Row]) :- !,
    species_kind(Name, Kind),
    (   species_value(Row, Name, _) -> throw(two_values_for(Name))
    ;   species_suits(Kind, Value) -> species_pairs(Row)
    ;   throw(wrong_kind(Kind, Name = Value))
    ).
species_pairs(Other) :- throw(not_a_list_of_pairs(Other)).

species_kind(Name, Kind) :- species_feature(Name, Kind), !.
species_kind(Name, _) :- throw(unknown_feature(Name)).

species_suits(_, missing).
species_suits(numeric, Value) :- number(Value).
species_suits(integer, Value) :- number(Value).
species_suits(date, Value) :- number(Value).
species_suits(datetime, Value) :- number(Value).
species_suits(boolean, Value) :- species_in(Value, [false, true]).
species_suits(categorical, Value) :- ( atomic(Value) -> true ; Value = text(_) ).
species_suits(text, _).

% Unless told to track its variables, tuProlog loses bindings. Other engines have no such flag.
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).

% species_possible(+Known, ?Output, -Rule, -Region): given some features or none, each region in which a rule fires,
% as tests on the other features. Regions do not overlap. Unknown features take the kinds of value seen in training.
species_possible(Known, Output, Rule, Region) :-
    species_partial_row(Known),
    species_inputs(Names),
    findall(Domain, ( member(Name, Names), species_start(Name, Known, Domain) ), Start),
    species_rule_info(Rule, Tests, Output, _, _),
    species_all_pass(Tests, Start, Inside),
    species_past(1, Rule, Inside, Domains),
    findall(Test, ( member(Domain, Domains), \+ species_in(Domain, Start), species_domain_test(Domain, Test) ), Region).

% species_possible_outputs(+Known, -Outputs): the distinct outputs of those regions.
species_possible_outputs(Known, Outputs) :-
    findall(Output, ( species_rule_info(Rule, _, Output, _, _), once(species_possible(Known, _, Rule, _)) ), All),
    species_distinct(All, [], Outputs).

species_distinct([], _, []).
species_distinct([Item|Items], Seen, Distinct) :-
    ( species_in(Item, Seen) -> Distinct = Rest ; Distinct = [Item|Rest] ),
    species_distinct(Items, [Item|Seen], Rest).

% A domain is Name = Value, or free(Name, Values, Missing). Values is a list, or span(Low, High) without Low itself.
species_start(Name, Known, Name = Value) :- species_value(Known, Name, Value), !.
species_start(Name, _, free(Name, Values, Missing)) :- species_seen(Name, Values, Missing).

species_past(Rule, Rule, Domains, Domains) :- !.
species_past(Earlier, Rule, Before, After) :-
    species_rule_info(Earlier, Tests, _, _, _),
    ( species_all_pass(Tests, Before, _) -> species_one_fails(Tests, Before, Between) ; Between = Before ),
    Next is Earlier + 1,
    species_past(Next, Rule, Between, After).

species_all_pass([], Domains, Domains).
species_all_pass([Test|Tests], Before, After) :-
    species_narrow(Test, yes, Before, Between),
    species_all_pass(Tests, Between, After).

species_one_fails([Test|_], Before, After) :- species_narrow(Test, no, Before, After).
species_one_fails([Test|Tests], Before, After) :-
    species_narrow(Test, yes, Before, Between),
    species_one_fails(Tests, Between, After).

% Each of the disjoint parts of the domains in which the test gives the verdict.
species_narrow(at_least(Count, Tests), Verdict, Before, After) :- !,
    species_length(Tests, All),
    ( Verdict == yes -> Needed = Count ; Needed is All - Count + 1 ),
    species_enough(Needed, Tests, All, Verdict, Before, After).
species_narrow(Test, Verdict, Before, After) :-
    species_parts(Test, Name, Core, Missing),
    (   Verdict == yes -> species_narrowed(Before, Name, Core, Missing, After)
    ;   species_opposite(Core, Other), species_opposite(Missing, OtherMissing),
        species_narrowed(Before, Name, Other, OtherMissing, After)
    ).

species_enough(0, _, _, _, Before, After) :- !, After = Before.
species_enough(Needed, [Test|Tests], Left, Verdict, Before, After) :-
    Needed =< Left,
    ( Own = Verdict, Still is Needed - 1 ; species_opposite(Verdict, Own), Still = Needed ),
    species_narrow(Test, Own, Before, Between),
    Fewer is Left - 1,
    species_enough(Still, Tests, Fewer, Verdict, Between, After).

species_opposite(above(Cut), up_to(Cut)).
species_opposite(up_to(Cut), above(Cut)).
species_opposite(among(Values), besides(Values)).
species_opposite(besides(Values), among(Values)).
species_opposite(yes, no).
species_opposite(no, yes).

species_narrowed([Name = Value|Rest], Name, Core, Missing, [Name = Value|Rest]) :- !,
    species_passes(Value, Core, Missing).
species_narrowed([free(Name, Old, OldMissing)|Rest], Name, Core, Missing, [free(Name, New, NewMissing)|Rest]) :- !,
    species_within(Old, Core, New),
    ( Missing == yes -> NewMissing = OldMissing ; NewMissing = no ),
    \+ ( New == [], NewMissing == no ).
species_narrowed([Domain|Before], Name, Core, Missing, [Domain|After]) :-
    species_narrowed(Before, Name, Core, Missing, After).

species_within(span(Low, High), Core, Values) :- !,
    (   Core = above(Cut), species_ordered(Low, Cut) -> species_span(Cut, High, Values)
    ;   Core = up_to(Cut), species_ordered(Cut, High) -> species_span(Low, Cut, Values)
    ;   Core = among(_) -> Values = []
    ;   Values = span(Low, High)
    ).
species_within(Old, Core, New) :- findall(Value, ( member(Value, Old), species_passes(Value, Core, no) ), New).

species_span(Low, High, []) :- number(Low), number(High), Low >= High, !.
species_span(Low, High, span(Low, High)).

species_domain_test(free(Name, [], _), Test) :- !, Test = is_missing(Name).
species_domain_test(free(Name, Values, _), Test) :- species_seen(Name, Values, _), !, Test = not_missing(Name).
species_domain_test(free(Name, Values, no), Test) :- species_values_test(Values, Name, Test).
species_domain_test(free(Name, Values, yes), or_missing(Test)) :- species_values_test(Values, Name, Test).

species_values_test(span(Low, _), Name, Name > Low) :- number(Low).
species_values_test(span(_, High), Name, Name =< High) :- number(High).
species_values_test([Value|Values], Name, one_of(Name, [Value|Values])).

% species_change(+Row, +Wanted, +Fixed, -Changes, -Cost): the cheapest Changes, a list of Feature = NewValue, that give
% Wanted and leave the features listed in Fixed alone. It fails if there are none. A number's change costs its share
% of the feature's range; another category, or a value in place of a missing one, costs 1.
species_change(Row, Wanted, Fixed, Changes, Cost) :-
    species_whole_row(Row),
    species_goal(Wanted, Goal),
    species_given([Fixed]),
    species_names(Fixed),
    species_inputs(Names),
    findall(Domain, ( member(Name, Names), species_freedom(Name, Row, Fixed, Domain) ), Start),
    findall(Node,
            ( species_candidate(Goal, Rule, Tests), species_all_pass(Tests, Start, Domains),
              species_node(Row, Goal, Rule, Domains, Node) ),
            Nodes),
    species_queued(Nodes, [], Queue),
    species_search(Queue, Row, Goal, 20000, Point, Least),
    !,
    findall(Name = New, ( member(Name = New, Point), species_value(Row, Name, Old), \+ species_same(Old, New) ), Changes),
    Cost = Least.

species_names([]) :- !.
species_names([Name|Names]) :- !, species_kind(Name, _), species_names(Names).
species_names(Other) :- throw(not_a_list(Other)).

species_same(Old, New) :- ( number(Old), number(New) -> Old =:= New ; Old == New ).

species_freedom(Name, Row, Fixed, Domain) :-
    species_value(Row, Name, Value),
    species_seen(Name, Values, _),
    (   species_in(Name, Fixed) -> Domain = (Name = Value)
    ;   Value == missing -> Domain = free(Name, Values, yes)
    ;   Values = span(_, _) -> Domain = free(Name, Values, no)
    ;   Domain = free(Name, [Value|Values], no)
    ).

% Best first. A node holds the cheapest point of a box inside its rule; if that point will not do, the box is split.
species_search([node(Cost, Rule, Domains, Point, Split)|Queue], Row, Goal, Steps, Found, Least) :-
    (   Split == none, species_fired(Point, _, Output), species_meets(Goal, Output)
    ->  Found = Point, Least = Cost
    ;   Steps =:= 0
    ->  throw(too_many_search_steps)
    ;   findall(Node, ( species_part(Split, Rule, Point, Domains, Part), species_node(Row, Goal, Rule, Part, Node) ), Nodes),
        species_queued(Nodes, Queue, Next),
        Left is Steps - 1,
        species_search(Next, Row, Goal, Left, Found, Least)
    ).

species_part(none, Rule, Point, Domains, Part) :- !,
    species_fired(Point, First, _),
    First < Rule,
    species_rule_info(First, Tests, _, _, _),
    species_one_fails(Tests, Domains, Part).
species_part(Test, _, _, Domains, Part) :-
    member(Verdict, [yes, no]),
    species_narrow(Test, Verdict, Domains, Part).

species_queued([], Queue, Queue).
species_queued([Node|Nodes], Before, After) :-
    species_inserted(Before, Node, Between),
    species_queued(Nodes, Between, After).

species_inserted([First|Rest], Node, [First|Later]) :-
    arg(1, First, Cheaper), arg(1, Node, Cost), Cheaper =< Cost, !,
    species_inserted(Rest, Node, Later).
species_inserted(Queue, Node, [Node|Queue]).

species_node(Row, Goal, Rule, Domains, node(Cost, Rule, Domains, Point, Split)) :-
    species_nearest_point(Domains, Row, Nearest),
    species_adjusted(Rule, Goal, Domains, Nearest, Point, Split),
    species_cost(Point, Row, 0, Cost),
    !.

species_nearest_point([], _, []).
species_nearest_point([Domain|Domains], Row, [Name = New|Point]) :-
    arg(1, Domain, Name),
    species_value(Row, Name, Old),
    once(species_nearest(Domain, Old, New)),
    species_nearest_point(Domains, Row, Point).

species_nearest(_ = Value, _, Value).
species_nearest(free(_, _, yes), _, missing).
species_nearest(free(_, [Value|_], _), _, Value).
species_nearest(free(Name, span(Low, High), _), Old, New) :-
    (   number(Old), species_ordered(Old, High), ( Low == open -> true ; Old > Low )
    ->  New = Old
    ;   species_landings(Name, Low, High, Least, Most),
        species_origin(Name, Old, Origin),
        ( \+ species_ordered(Least, Origin) -> New = Least ; \+ species_ordered(Origin, Most) -> New = Most ; New = Origin )
    ).

% The least and the greatest value that a change may propose inside a span.
species_landings(Name, Low, High, Least, Most) :-
    ( Low == open -> Least = open ; species_cut(Name, Low, _, Above) -> Least = Above ; Least is Low + 1 ),
    ( species_cut(Name, High, Below, _) -> Most = Below ; Most = High ),
    species_ordered(Least, Most).

species_origin(Name, missing, Middle) :- !, species_scale(Name, _, Middle).
species_origin(_, Value, Value).

species_cost([], _, Cost, Cost).
species_cost([Name = New|Point], Row, Before, Cost) :-
    species_value(Row, Name, Old),
    (   species_same(Old, New) -> After = Before
    ;   species_scale(Name, Weight, Middle)
    ->  ( Old == missing -> After is Before + (1 + Weight * abs(New - Middle)) ; After is Before + Weight * abs(New - Old) )
    ;   After is Before + 1
    ),
    species_cost(Point, Row, After, Cost).

% No rule has an equation, so the nearest point of a box needs no further change.
species_adjusted(_, _, _, Point, Point, none).
