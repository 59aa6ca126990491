% 3 rules for species, extracted by CART. The first match gives the answer.
% Call species/5, below the rules, with the atom missing for an absent value.
% For explanations, see species_why/5, _why_not/4, _change/5 and _possible/4 further down.
%
%   PetalLengthCm  petal length (cm) (numeric)
%   PetalWidthCm   petal width (cm) (numeric)
%   Species        species (the answer)

:- module(species, [species/5, species_rule/4, species_predict/2, species_why/5, species_why_not/4,
            species_change/5, species_possible/4, species_possible_outputs/2, species_rule_info/5,
            species_feature/2, species_inputs/1, species_outcomes/1]).

% Guard clause: throws on invalid input, and otherwise fails.
species_rule(_, PetalLengthCm, PetalWidthCm, Species) :-
    species__check('petal length (cm)', number, PetalLengthCm),
    species__check('petal width (cm)', number, PetalWidthCm),
    species__label(Species),
    fail.

% Rule 1: support 29 training rows, fidelity 1.000
species_rule(1, PetalLengthCm, _, setosa) :-
    number(PetalLengthCm), PetalLengthCm =< 2.4.

% Rule 2: support 20 training rows, fidelity 0.950
species_rule(2, _, PetalWidthCm, versicolor) :-
    number(PetalWidthCm), PetalWidthCm =< 1.75.

% Rule 3, the default: support 26 training rows, fidelity 1.000
species_rule(3, _, _, virginica).

% Takes every column, in order, and succeeds once.
species(_SepalLengthCm, _SepalWidthCm, PetalLengthCm, PetalWidthCm, Species) :-
    species__label(Species),
    species_rule(_, PetalLengthCm, PetalWidthCm, Answer),
    !,
    Species = Answer.

% A bound output must not be a misspelled class.
species__label(Label) :-
    ( atomic(Label) -> species__check(species, one_of([setosa, versicolor, virginica]), Label) ; true ).

% Throws unless the value is missing, or of its type.
species__check(_, Type, Value) :- ground(Value), ( Value == missing ; species__is(Type, Value) ), !.
species__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ),
    throw(error(Formal, context(_, Name))).

species__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
% An unseen category must not resemble a known one, unless it is given as text(Category).
species__is(one_of(Known), Value) :- species__member(Value, Known) ; Value = text(Text), \+ species__member(Text, Known).
species__is(one_of(Known), Value) :-
    atom(Value), species__outline(Value, Outline),
    \+ ( species__member(Other, [missing|Known]), species__outline(Other, Outline) ).

% A value's characters in lowercase, without spaces, hyphens and underscores.
species__outline(Value, Outline) :-
    ( atom(Value) -> atom_codes(Value, Codes) ; number(Value), number_codes(Value, Codes) ),
    findall(Lower, ( species__member(C, Codes), C > 32, C =\= 45, C =\= 95, Lower is C \/ 32 ), Outline).

% Each item of a list.
species__member(Item, [First|Rest]) :- Item = First ; species__member(Item, Rest).

% tuProlog loses bindings unless track_variables is on. Other engines have no such flag.
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).

%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%
% The same rules as data.

% species_rule_info(Rule, Tests, Output, Support, Fidelity): the rules, with statistics from training rows.
species_rule_info(1, ['petal length (cm)' =< 2.4], setosa, 29, 1).
species_rule_info(2, ['petal width (cm)' =< 1.75], versicolor, 20, 0.95).
species_rule_info(3, [], virginica, 26, 1).

% species_feature(Name, Kind): every column.
species_feature('sepal length (cm)', numeric).
species_feature('sepal width (cm)', numeric).
species_feature('petal length (cm)', numeric).
species_feature('petal width (cm)', numeric).

% species_inputs(Names): the features that rules use.
species_inputs(['petal length (cm)', 'petal width (cm)']).

% species_outcomes(Kind): numbers, or classes(Labels).
species_outcomes(classes([setosa, versicolor, virginica])).

% species_seen(Name, Values, Missing): the domain in the training data.
species_seen('petal length (cm)', span(open, open), no).
species_seen('petal width (cm)', span(open, open), no).

% species__unused(Name, Values, Missing): the same for other columns.
species__unused('sepal length (cm)', span(open, open), no).
species__unused('sepal width (cm)', span(open, open), no).

% species_scale(Name, Weight, Middle): the cost of one unit of change, and a typical value.
species_scale('petal length (cm)', 0.17543859649122806, 4).
species_scale('petal width (cm)', 0.4166666666666667, 1.3).

% species_cut(Name, Threshold, Below, Above): the nearest values on either side of a threshold.
species_cut('petal length (cm)', 2.4, 2.4, 2.41).
species_cut('petal width (cm)', 1.75, 1.75, 1.76).

%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%%
% The reasoning library. A predicate that starts with species__ is a helper.

% species_predict(+Row, ?Output): a row is a list of Feature = Value, with every feature that the rules use.
species_predict(Given, Output) :-
    species__whole_row(Given, Row),
    species__fired(Row, _, Output).

% species_why(+Row, ?Output, -Rule, -Tests, -RuledOut): the rule that fires and its tests. RuledOut has a term
% rule(Number, Output, FailedTests) for each earlier rule with another output.
species_why(Given, Output, Rule, Tests, RuledOut) :-
    species__whole_row(Given, Row),
    species__fired(Row, Rule, Output),
    species_rule_info(Rule, Passed, Own, _, _),
    findall(rule(Number, Other, Failed),
            ( species_rule_info(Number, Earlier, Other, _, _), Number < Rule, Other \== Own,
              species__failed(Earlier, Row, Failed) ),
            Excluded),
    species__as_given(Given, Passed-Excluded, Tests-RuledOut).

% species_why_not(+Row, +Wanted, -Rule, -Reason): for each rule that could give Wanted, why it does not. Reason is
% fails(Tests), preceded_by(Rule) or gives(Number). There is no solution if the row does get Wanted.
% Wanted is a class or, for numbers, a number, at_least(Low), at_most(High) or between(Low, High).
species_why_not(Given, Wanted, Rule, Reason) :-
    species__whole_row(Given, Row),
    species__goal(Wanted, Goal),
    \+ ( species__fired(Row, _, Answer), species__meets(Goal, Answer) ),
    species__candidate(Goal, Rule, Tests),
    species__failed(Tests, Row, Failed),
    (   Failed \== [] -> species__as_given(Given, fails(Failed), Reason)
    ;   species__fired(Row, First, Output),
        ( First < Rule -> Reason = preceded_by(First) ; Reason = gives(Output) )
    ).

species__fired(Row, Rule, Output) :-
    species__label(Output),
    species_inputs(Names),
    species__arguments(Names, Row, Answer, Arguments),
    Call =.. [species_rule, First|Arguments],
    call(Call),
    !,
    Rule = First,
    Output = Answer.

species__arguments([], _, Last, [Last]).
species__arguments([Name|Names], Row, Last, [Value|Values]) :-
    species__value(Row, Name, Value),
    species__arguments(Names, Row, Last, Values).

species__value([Name = Found|_], Name, Value) :- !, Value = Found.
species__value([_|Row], Name, Value) :- species__value(Row, Name, Value).

species__failed(Tests, Row, Failed) :-
    findall(Test, ( species__member(Test, Tests), \+ species__holds(Test, Row) ), Failed).

species__holds(at_least(Count, Tests), Row) :- !,
    findall(Test, ( species__member(Test, Tests), species__holds(Test, Row) ), Held),
    species__length(Held, Number),
    Number >= Count.
species__holds(Test, Row) :-
    species__parts(Test, Name, Core, Missing),
    species__value(Row, Name, Value),
    species__passes(Value, Core, Missing).

species__in(Value, [First|_]) :- Value == First, !.
species__in(Value, [_|Rest]) :- species__in(Value, Rest).

species__append([], Items, Items).
species__append([Item|Front], Back, [Item|Items]) :- species__append(Front, Back, Items).

species__length([], 0).
species__length([_|Items], Length) :- species__length(Items, Shorter), Length is Shorter + 1.

% An atomic test is a feature, a core test of non-missing values, and whether a missing value passes.
species__parts(Name > Low, Name, above(Low), no).
species__parts(Name =< High, Name, up_to(High), no).
species__parts(one_of(Name, Values), Name, among(Values), no).
species__parts(none_of(Name, Values), Name, besides(Values), no).
species__parts(is_missing(Name), Name, among([]), yes).
species__parts(not_missing(Name), Name, besides([]), no).
species__parts(or_missing(Test), Name, Core, yes) :- species__parts(Test, Name, Core, _).

species__passes(missing, _, Missing) :- !, Missing == yes.
species__passes(Value, above(Low), _) :- Value > Low.
species__passes(Value, up_to(High), _) :- Value =< High.
species__passes(Value, among(Values), _) :- species__in(Value, Values).
species__passes(Value, besides(Values), _) :- \+ species__in(Value, Values).

species__goal(Wanted, Goal) :-
    species__given([Wanted]),
    (   species_outcomes(classes(Classes)), species__in(Wanted, Classes) -> Goal = class(Wanted)
    ;   species_outcomes(numbers), species__range(Wanted, Low, High) -> Goal = range(Low, High)
    ;   species__throw(unknown_outcome(Wanted))
    ).

species__range(Number, Number, Number) :- number(Number).
species__range(at_least(Low), Low, open) :- number(Low).
species__range(at_most(High), open, High) :- number(High).
species__range(between(Low, High), Low, High) :- number(Low), number(High), Low =< High.

species__meets(class(Wanted), Output) :- Output == Wanted.
species__meets(range(Low, High), Output) :- species__ordered(Low, Output), species__ordered(Output, High).

species__ordered(Low, High) :- ( ( Low == open ; High == open ) -> true ; Low =< High ).

species__candidate(Goal, Rule, Tests) :-
    species_rule_info(Rule, Tests, Output, _, _),
    ( Output = equation(_, _) -> true ; species__meets(Goal, Output) ).

% species_possible(+Known, ?Output, -Rule, -Region): each region in which a rule can fire, as the tests that it adds to
% Known, which is a list of Feature = Value, Feature = _ and constraints such as Feature > Number. Regions do
% not overlap. Unknown features take the kinds of value seen in training, and those that a constraint names.
species_possible(Known, Output, Rule, Region) :-
    species__knowledge(Known, Row, Constraints),
    species__label(Output),
    species__start_box(Row, Constraints, Start),
    species__region(Constraints, Start, Output, Rule, Domains),
    findall(Test, species__added_test(Start, Domains, Test), Added),
    species__as_given(Known, Added, Region).

species__region(Constraints, Start, Output, Rule, Domains) :-
    findall(at_least(Count, Counted), species__member(at_least(Count, Counted), Constraints), Counts),
    species_rule_info(Rule, Tests, Output, _, _),
    species__append(Tests, Counts, AllTests),
    species__all_pass(AllTests, Start, Inside),
    species__past(1, Rule, Inside, Domains),
    \+ species__lacks_whole_number(Constraints, Domains).

% species_possible_outputs(+Known, -Outputs): the distinct outputs of those regions.
species_possible_outputs(Known, Outputs) :-
    species__knowledge(Known, Row, Constraints),
    findall(Output,
            ( species__start_box(Row, Constraints, Start), species_rule_info(Rule, _, Output, _, _),
              once(species__region(Constraints, Start, _, Rule, _)) ),
            All),
    species__distinct(All, [], Outputs).

species__distinct([], _, []).
species__distinct([Item|Items], Seen, Distinct) :-
    ( species__in(Item, Seen) -> Distinct = Rest ; Distinct = [Item|Rest] ),
    species__distinct(Items, [Item|Seen], Rest).

% A domain is Name = Value, or free(Name, Values, Missing). Values is a list, or span(Low, High) without Low itself.
species__start_box(Row, Constraints, Start) :-
    species_inputs(Inputs),
    findall(Name, species__constrained(Constraints, Name, _, _), Constrained),
    species__distinct(Constrained, Inputs, Others),
    species__append(Inputs, Others, Names),
    findall(Domain, ( species__member(Name, Names), species__start(Name, Names, Row, Constraints, Domain) ), Widest),
    findall(Test, ( species__member(Test, Constraints), Test \= at_least(_, _) ), Plain),
    species__all_pass(Plain, Widest, Start).

species__start(Name, _, Row, _, Name = Value) :- species__value(Row, Name, Value), !.
species__start(Name, _, _, Constraints, free(Name, Values, Missing)) :-
    species__column(Name, Seen, SeenMissing),
    ( species__constrained(Constraints, Name, _, yes) -> Missing = yes ; Missing = SeenMissing ),
    (   Seen = span(_, _) -> Values = Seen
    ;   findall(Value,
                ( species__constrained(Constraints, Name, among(Listed), _), species__member(Value, Listed) ),
                Named),
        species__distinct(Named, Seen, Unseen),
        species__append(Seen, Unseen, Values)
    ).

species__lacks_whole_number(Constraints, Domains) :-
    species__constrained(Constraints, Name, _, _),
    species__is_whole(Name),
    species__member(free(Name, span(Low, High), no), Domains),
    number(Low), number(High), High - Low < 1,
    floor(High * 1.0) =< Low.

species__past(Rule, Rule, Domains, Domains) :- !.
species__past(Earlier, Rule, Before, After) :-
    species_rule_info(Earlier, Tests, _, _, _),
    ( species__all_pass(Tests, Before, _) -> species__one_fails(Tests, Before, Between) ; Between = Before ),
    Next is Earlier + 1,
    species__past(Next, Rule, Between, After).

species__all_pass([], Domains, Domains).
species__all_pass([Test|Tests], Before, After) :-
    species__narrow(Test, yes, Before, Between),
    species__all_pass(Tests, Between, After).

species__one_fails([Test|_], Before, After) :- species__narrow(Test, no, Before, After).
species__one_fails([Test|Tests], Before, After) :-
    species__narrow(Test, yes, Before, Between),
    species__one_fails(Tests, Between, After).

% Each of the disjoint parts of the domains in which the test gives the verdict.
species__narrow(at_least(Count, Tests), Verdict, Before, After) :- !,
    species__length(Tests, All),
    ( Verdict == yes -> Needed = Count ; Needed is All - Count + 1 ),
    species__enough(Needed, Tests, All, Verdict, Before, After).
species__narrow(Test, Verdict, Before, After) :-
    species__parts(Test, Name, Core, Missing),
    (   Verdict == yes -> species__narrowed(Before, Name, Core, Missing, After)
    ;   species__opposite(Core, Other), species__opposite(Missing, OtherMissing),
        species__narrowed(Before, Name, Other, OtherMissing, After)
    ).

species__enough(0, _, _, _, Before, After) :- !, After = Before.
species__enough(Needed, [Test|Tests], Left, Verdict, Before, After) :-
    Needed =< Left,
    ( Own = Verdict, Still is Needed - 1 ; species__opposite(Verdict, Own), Still = Needed ),
    species__narrow(Test, Own, Before, Between),
    Fewer is Left - 1,
    species__enough(Still, Tests, Fewer, Verdict, Between, After).

species__opposite(above(Cut), up_to(Cut)).
species__opposite(up_to(Cut), above(Cut)).
species__opposite(among(Values), besides(Values)).
species__opposite(besides(Values), among(Values)).
species__opposite(yes, no).
species__opposite(no, yes).

species__narrowed([Name = Value|Rest], Name, Core, Missing, [Name = Value|Rest]) :- !,
    species__passes(Value, Core, Missing).
species__narrowed([free(Name, Old, OldMissing)|Rest], Name, Core, Missing, [free(Name, New, NewMissing)|Rest]) :- !,
    species__within(Old, Core, New),
    ( Missing == yes -> NewMissing = OldMissing ; NewMissing = no ),
    \+ ( New == [], NewMissing == no ).
species__narrowed([Domain|Before], Name, Core, Missing, [Domain|After]) :-
    species__narrowed(Before, Name, Core, Missing, After).

species__within(span(Low, High), Core, Values) :- !,
    (   Core = above(Cut), species__ordered(Low, Cut) -> species__span(Cut, High, Values)
    ;   Core = up_to(Cut), species__ordered(Cut, High) -> species__span(Low, Cut, Values)
    ;   Core = among(Listed)
    ->  findall(Value, ( species__member(Value, Listed), species__in_span(Value, Low, High) ), Values)
    ;   Values = span(Low, High)
    ).
species__within(Old, Core, New) :- findall(Value, ( species__member(Value, Old), species__passes(Value, Core, no) ), New).

species__in_span(Value, Low, High) :- ( Low == open -> true ; Value > Low ), species__ordered(Value, High).

species__span(Low, High, []) :- number(Low), number(High), Low >= High, !.
species__span(Low, High, span(Low, High)).

species__added_test([Old|_], [New|_], Test) :- New \== Old, species__domain_test(New, Old, Test).
species__added_test([_|Start], [_|Domains], Test) :- species__added_test(Start, Domains, Test).

species__domain_test(free(Name, [], _), _, Test) :- !, Test = is_missing(Name).
species__domain_test(free(Name, Values, _), free(_, Values, _), Test) :- !, Test = not_missing(Name).
species__domain_test(free(Name, Values, Missing), free(_, Old, _), Test) :-
    species__values_test(Values, Name, Plain),
    \+ species__values_test(Old, Name, Plain),
    ( Missing == yes -> Test = or_missing(Plain) ; Test = Plain ).

species__values_test(span(Low, _), Name, Name > Low) :- number(Low).
species__values_test(span(_, High), Name, Name =< High) :- number(High).
species__values_test([Value|Values], Name, one_of(Name, [Value|Values])).

% Splits the input into a row and tests. Feature = _ adds nothing, but its name is validated.
species__knowledge(Known, Row, Tests) :-
    species__pairs_and_tests(Known, Pairs, Tests),
    findall(Name = Value,
            ( species__member(Name = Given, Pairs), ( var(Given) -> Value = missing ; Value = Given ) ),
            Filled),
    species__partial_row(Filled, Checked),
    findall(Name = Value,
            ( species__member(Name = Value, Checked), species__value(Pairs, Name, Given), nonvar(Given) ),
            Row).

species__pairs_and_tests(Known, _, _) :- ( var(Known) ; Known = [Item|_], var(Item) ), !, species__given(Known).
species__pairs_and_tests([], [], []) :- !.
species__pairs_and_tests([Name = Value|Known], [Name = Value|Pairs], Tests) :- !,
    species__pairs_and_tests(Known, Pairs, Tests).
species__pairs_and_tests([Item|Known], Pairs, [Test|Tests]) :-
    species__given(Item),
    species__constraint(Item, Test),
    !,
    species__pairs_and_tests(Known, Pairs, Tests).
species__pairs_and_tests(Other, _, _) :- species__throw(not_a_list_of_pairs(Other)).

species__constraint(at_least(Count, Items), at_least(Count, Tests)) :- !,
    integer(Count), Count >= 0,
    species__counted_constraints(Items, Tests).
species__constraint(Item, Test) :- species__plain_constraint(Item, Test).

species__counted_constraints([], []).
species__counted_constraints([Item|Items], [Test|Tests]) :-
    species__plain_constraint(Item, Test),
    ( species__parts(Test, Name, among([_|_]), _) -> species__needs(Name, [_|_], Item) ; true ),
    species__counted_constraints(Items, Tests).

species__plain_constraint(Name > Value, Name > Low) :- species__end(Name, Value, Name > Value, Low).
species__plain_constraint(Name =< Value, Name =< High) :- species__end(Name, Value, Name =< Value, High).
species__plain_constraint(Name >= Value, Name > Low) :-
    species__end(Name, Value, Name >= Value, Least),
    species__just_below(Name, Least, Low).
species__plain_constraint(Name < Value, Name =< High) :-
    species__end(Name, Value, Name < Value, Beyond),
    species__just_below(Name, Beyond, High).
species__plain_constraint(Name = Value, Test) :- species__plain_constraint(one_of(Name, [Value]), Test).
species__plain_constraint(Name \= Value, Test) :- species__plain_constraint(none_of(Name, [Value]), Test).
species__plain_constraint(one_of(Name, Given), Test) :-
    species__needs(Name, _, one_of(Name, Given)),
    species__present_values(Name, Given, Values),
    ( species__in(missing, Given) -> Test = or_missing(one_of(Name, Values)) ; Test = one_of(Name, Values) ).
species__plain_constraint(none_of(Name, Given), none_of(Name, Values)) :-
    species__present_values(Name, Given, Values),
    ( Values == [] -> species__needs(Name, _, none_of(Name, Given)) ; species__needs(Name, [_|_], none_of(Name, Given)) ).
species__plain_constraint(is_missing(Name), is_missing(Name)) :- species__needs(Name, _, is_missing(Name)).
species__plain_constraint(not_missing(Name), not_missing(Name)) :- species__needs(Name, _, not_missing(Name)).
species__plain_constraint(or_missing(Item), or_missing(Test)) :- species__plain_constraint(Item, Test).

species__needs(Name, Values, Item) :-
    species__kind(Name, Kind),
    ( species__column(Name, Values, _) -> true ; throw(error(domain_error(constraint_on(Kind), Item), _)) ).

species__end(Name, Value, Item, End) :-
    species__needs(Name, span(_, _), Item),
    species__checked_value(Name, Value, End),
    ( End == missing -> species__kind(Name, Kind), species__throw(wrong_kind(Kind, Name = Value)) ; true ).

species__present_values(Name, Given, Values) :-
    species__checked_values(Given, Name, Checked),
    species__distinct(Checked, [missing], Values).

species__just_below(Name, Number, Below) :-
    Step is abs(Number) * 2.3e-16 + 1.0e-307,
    (   species__is_whole(Name), abs(Number) < 1.0e15 -> Below is ceiling(Number * 1.0) - 1
    ;   species_cut(Name, Cut, _, _), Cut < Number, Cut >= Number - Step -> Below = Cut
    ;   Below is Number - Step
    ).

species__is_whole(Name) :- species_feature(Name, Kind), species__in(Kind, [integer, date, datetime, time, period]).

species__constrained(Constraints, Name, Core, Missing) :-
    species__member(Constraint, Constraints),
    ( Constraint = at_least(_, Tests) -> species__member(Test, Tests) ; Test = Constraint ),
    species__parts(Test, Name, Core, Missing).

% species_change(+Row, +Wanted, +Fixed, -Changes, -Cost): the cheapest Changes, a list of Feature = NewValue, that give
% Wanted without changing the features in Fixed. It fails if there are none. A numeric change costs its fraction
% of the feature's range; changing a category, or replacing a missing value, costs 1.
species_change(Given, Wanted, Fixed, Changes, Cost) :-
    species__whole_row(Given, Row),
    species__goal(Wanted, Goal),
    species__given([Fixed]),
    species__names(Fixed),
    species_inputs(Names),
    findall(Domain, ( species__member(Name, Names), species__freedom(Name, Row, Fixed, Domain) ), Start),
    findall(Node,
            ( species__candidate(Goal, Rule, Tests), species__all_pass(Tests, Start, Domains),
              species__node(Row, Goal, Rule, Domains, Node) ),
            Nodes),
    species__queued(Nodes, [], Queue),
    species__search(Queue, Row, Goal, 20000, Point, Least),
    !,
    findall(Name = New,
            ( species__member(Name = New, Point), species__value(Row, Name, Old), \+ species__same(Old, New) ),
            Changed),
    species__as_given(Given, Changed, Changes),
    Cost = Least.

species__names([]) :- !.
species__names([Name|Names]) :- !, species__kind(Name, _), species__names(Names).
species__names(Other) :- species__throw(not_a_list(Other)).

species__same(Old, New) :- ( number(Old), number(New) -> Old =:= New ; Old == New ).

species__freedom(Name, Row, Fixed, Domain) :-
    species__value(Row, Name, Value),
    species_seen(Name, Values, _),
    (   species__in(Name, Fixed) -> Domain = (Name = Value)
    ;   Value == missing -> Domain = free(Name, Values, yes)
    ;   Values = span(_, _) -> Domain = free(Name, Values, no)
    ;   Domain = free(Name, [Value|Values], no)
    ).

% Best-first search. A node holds the cheapest point of a box in its rule; if that is no solution, the box is split.
species__search([node(Cost, Rule, Domains, Point, Split)|Queue], Row, Goal, Steps, Found, Least) :-
    (   Split == none, species__fired(Point, _, Output), species__meets(Goal, Output)
    ->  Found = Point, Least = Cost
    ;   Steps =:= 0
    ->  species__throw(too_many_search_steps)
    ;   findall(Node,
                ( species__part(Split, Rule, Point, Domains, Part), species__node(Row, Goal, Rule, Part, Node) ),
                Nodes),
        species__queued(Nodes, Queue, Next),
        Left is Steps - 1,
        species__search(Next, Row, Goal, Left, Found, Least)
    ).

species__part(none, Rule, Point, Domains, Part) :- !,
    species__fired(Point, First, _),
    First < Rule,
    species_rule_info(First, Tests, _, _, _),
    species__one_fails(Tests, Domains, Part).
species__part(Test, _, _, Domains, Part) :-
    species__member(Verdict, [yes, no]),
    species__narrow(Test, Verdict, Domains, Part).

species__queued([], Queue, Queue).
species__queued([Node|Nodes], Before, After) :-
    species__inserted(Before, Node, Between),
    species__queued(Nodes, Between, After).

species__inserted([First|Rest], Node, [First|Later]) :-
    arg(1, First, Cheaper), arg(1, Node, Cost), Cheaper =< Cost, !,
    species__inserted(Rest, Node, Later).
species__inserted(Queue, Node, [Node|Queue]).

species__node(Row, Goal, Rule, Domains, node(Cost, Rule, Domains, Point, Split)) :-
    species__nearest_point(Domains, Row, Nearest),
    species__adjusted(Rule, Goal, Domains, Nearest, Point, Split),
    species__cost(Point, Row, 0, Cost),
    !.

species__nearest_point([], _, []).
species__nearest_point([Domain|Domains], Row, [Name = New|Point]) :-
    arg(1, Domain, Name),
    species__value(Row, Name, Old),
    once(species__nearest(Domain, Old, New)),
    species__nearest_point(Domains, Row, Point).

species__nearest(_ = Value, _, Value).
species__nearest(free(_, _, yes), _, missing).
species__nearest(free(_, [Value|_], _), _, Value).
species__nearest(free(Name, span(Low, High), _), Old, New) :-
    (   number(Old), species__ordered(Old, High), ( Low == open -> true ; Old > Low )
    ->  New = Old
    ;   species__landings(Name, Low, High, Least, Most),
        species__origin(Name, Old, Origin),
        ( \+ species__ordered(Least, Origin) -> New = Least ; \+ species__ordered(Origin, Most) -> New = Most ; New = Origin )
    ).

% The minimum and maximum value that a change may propose inside a span.
species__landings(Name, Low, High, Least, Most) :-
    ( Low == open -> Least = open ; species_cut(Name, Low, _, Above) -> Least = Above ; Least is Low + 1 ),
    ( species_cut(Name, High, Below, _) -> Most = Below ; Most = High ),
    species__ordered(Least, Most).

species__origin(Name, missing, Middle) :- !, species_scale(Name, _, Middle).
species__origin(_, Value, Value).

species__cost([], _, Cost, Cost).
species__cost([Name = New|Point], Row, Before, Cost) :-
    species__value(Row, Name, Old),
    (   species__same(Old, New) -> After = Before
    ;   species_scale(Name, Weight, Middle)
    ->  ( Old == missing -> After is Before + (1 + Weight * abs(New - Middle)) ; After is Before + Weight * abs(New - Old) )
    ;   After is Before + 1
    ),
    species__cost(Point, Row, After, Cost).

% No rule has an equation, so the nearest point of a box needs no further change.
species__adjusted(_, _, _, Point, Point, none).

% No column holds dates or times of day, so values and solutions need no conversion.
species__counted(_, Value, Value).
species__as_given(_, Answer, Answer).

% An omitted feature is an error, not a missing value.
species__whole_row(Given, Row) :-
    species__partial_row(Given, Row),
    species_inputs(Names),
    (   species__member(Name, Names), \+ species__value(Row, Name, _)
    ->  species__throw(no_value_for(Name))
    ;   true
    ).

species__partial_row(Given, Row) :- species__given(Given), species__pairs(Given, Row).

species__given(Term) :- ground(Term), !.
species__given(_) :- throw(error(instantiation_error, _)).

species__pairs([], []) :- !.
species__pairs([Name = Value|Given], [Name = Counted|Row]) :- !,
    species__kind(Name, Kind),
    (   species__value(Given, Name, _) -> species__throw(two_values_for(Name))
    ;   Kind == categorical, atomic(Value), \+ species_seen(Name, _, _) -> Counted = Value
    ;   species__checked_value(Name, Value, Counted)
    ),
    species__pairs(Given, Row).
species__pairs(Other, _) :- species__throw(not_a_list_of_pairs(Other)).

species__checked_value(Name, Value, Counted) :-
    species__kind(Name, Kind),
    (   ( Kind == text ; Value == missing ) -> true
    ;   species__type(Name, Type),
        (   species__is(Type, Value) -> true
        ;   Kind == categorical, ( atom(Value) ; number(Value) ) -> species__check(Name, Type, Value)
        ;   species__throw(wrong_kind(Kind, Name = Value))
        )
    ),
    species__counted(Name, Value, Counted).

species__checked_values([], _, []) :- !.
species__checked_values([Value|Values], Name, [Counted|Rest]) :- !,
    species__checked_value(Name, Value, Counted),
    species__checked_values(Values, Name, Rest).
species__checked_values(Other, _, _) :- species__throw(not_a_list(Other)).

species__kind(Name, Kind) :- species_feature(Name, Kind), !.
species__kind(Name, _) :- species__throw(unknown_feature(Name)).

species__type(Name, Type) :-
    species_feature(Name, Kind),
    !,
    (   Kind == categorical -> species__column(Name, Known, _), Type = one_of(Known)
    ;   species__kind_type(Kind, Type)
    ).

species__kind_type(boolean, Type) :- !, Type = boolean.
species__kind_type(Kind, Type) :- species__in(Kind, [date, datetime, time]), !, Type = valid(Kind).
species__kind_type(_, number).

species__column(Name, Values, Missing) :- species_seen(Name, Seen, SeenMissing), !, Values = Seen, Missing = SeenMissing.
species__column(Name, Values, Missing) :- species__unused(Name, Values, Missing), !.

% Throws the ISO error term for Detail, such as unknown_feature(Name).
species__throw(Detail) :- species__formal(Detail, Formal), !, throw(error(Formal, context(_, Detail))).

species__formal(unknown_feature(Name), domain_error(known(feature), Name)).
species__formal(unknown_outcome(Wanted), domain_error(known(outcome), Wanted)).
species__formal(unknown_option(Option), domain_error(known(option), Option)).
species__formal(no_value_for(Name), existence_error(given(feature), Name)).
species__formal(two_values_for(Name), domain_error(given(once), Name)).
species__formal(wrong_kind(categorical, _ = Value), type_error(atom, Value)).
species__formal(wrong_kind(Kind, _ = Value), Formal) :-
    species__kind_type(Kind, Type),
    ( atom(Type) -> Formal = type_error(Type, Value) ; Formal = domain_error(Type, Value) ).
species__formal(not_a_list(Term), type_error(list, Term)).
species__formal(not_a_list_of_pairs(Term), type_error(list, Term)).
species__formal(too_many_search_steps, resource_error(search_steps)).
species__formal(bad_question(Message), domain_error(valid(question), Message)).
species__formal(model_error(_), resource_error(model)).
