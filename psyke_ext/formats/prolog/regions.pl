%% What is possible, as in reasoning/possibilities.py. A box is a list with a domain for each feature. Predicates that
%% narrow a box give its disjoint parts one by one, on backtracking.
%%
% theory_possible(+Known, ?Output, -Rule, -Region): each region in which a rule can fire, as the tests that it adds to
% Known, which is a list of Feature = Value, Feature = _ and constraints such as Feature > Number. Regions do
% not overlap. Unknown features take the kinds of value seen in training, and those that a constraint names.
theory_possible(Known, Output, Rule, Region) :-
    theory__knowledge(Known, Row, Constraints),
%% if labels
    theory__label(Output),
%% end
    theory__start_box(Row, Constraints, Start),
    theory__region(Constraints, Start, Output, Rule, Domains),
    findall(Test, theory__added_test(Start, Domains, Test), Added),
    theory__as_given(Known, Added, Region).

%% Each box inside the first in which a rule fires.
theory__region(Constraints, Start, Output, Rule, Domains) :-
    findall(at_least(Count, Counted), theory__member(at_least(Count, Counted), Constraints), Counts),
    theory_rule_info(Rule, Tests, Output, _, _),
    theory__append(Tests, Counts, AllTests),
    theory__all_pass(AllTests, Start, Inside),
    theory__past(1, Rule, Inside, Domains),
    \+ theory__lacks_whole_number(Constraints, Domains).

% theory_possible_outputs(+Known, -Outputs): the distinct outputs of those regions.
theory_possible_outputs(Known, Outputs) :-
    theory__knowledge(Known, Row, Constraints),
    findall(Output,
            ( theory__start_box(Row, Constraints, Start), theory_rule_info(Rule, _, Output, _, _),
              once(theory__region(Constraints, Start, _, Rule, _)) ),
            All),
    theory__distinct(All, [], Outputs).

%% The items that are not in Seen, without duplicates, in order.
theory__distinct([], _, []).
theory__distinct([Item|Items], Seen, Distinct) :-
    ( theory__in(Item, Seen) -> Distinct = Rest ; Distinct = [Item|Rest] ),
    theory__distinct(Items, [Item|Seen], Rest).

% A domain is Name = Value, or free(Name, Values, Missing). Values is a list, or span(Low, High) without Low itself.
%% The box that the row and the atomic constraints define. An at_least gives several, so it is applied with the rule.
theory__start_box(Row, Constraints, Start) :-
    theory_inputs(Inputs),
    findall(Name, theory__constrained(Constraints, Name, _, _), Constrained),
    theory__distinct(Constrained, Inputs, Others),
    theory__append(Inputs, Others, Names),
    findall(Domain, ( theory__member(Name, Names), theory__start(Name, Names, Row, Constraints, Domain) ), Widest),
    findall(Test, ( theory__member(Test, Constraints), Test \= at_least(_, _) ), Plain),
    theory__all_pass(Plain, Widest, Start).

theory__start(Name, _, Row, _, Name = Value) :- theory__value(Row, Name, Value), !.
%% if one_hot
theory__start(Name, Names, Row, _, Domain) :-
    theory__group_of(Name, Group, Complete, no), !,
    theory__group_start(Name, Group, Complete, Names, Row, Domain).
%% end
theory__start(Name, _, _, Constraints, free(Name, Values, Missing)) :-
    theory__column(Name, Seen, SeenMissing),
    ( theory__constrained(Constraints, Name, _, yes) -> Missing = yes ; Missing = SeenMissing ),
    (   Seen = span(_, _) -> Values = Seen
    ;   findall(Value,
                ( theory__constrained(Constraints, Name, among(Listed), _), theory__member(Value, Listed) ),
                Named),
        theory__distinct(Named, Seen, Unseen),
        theory__append(Seen, Unseen, Values)
    ).

%% A constraint and a threshold may leave a span such as 30 < age =< 30.5.
theory__lacks_whole_number(Constraints, Domains) :-
    theory__constrained(Constraints, Name, _, _),
    theory__is_whole(Name),
    theory__member(free(Name, span(Low, High), no), Domains),
    number(Low), number(High), High - Low < 1,
    floor(High * 1.0) =< Low.

%% Each part of the domains in which the rules from Earlier up to Rule, but not Rule itself, all fail.
theory__past(Rule, Rule, Domains, Domains) :- !.
theory__past(Earlier, Rule, Before, After) :-
    theory_rule_info(Earlier, Tests, _, _, _),
    ( theory__all_pass(Tests, Before, _) -> theory__one_fails(Tests, Before, Between) ; Between = Before ),
    Next is Earlier + 1,
    theory__past(Next, Rule, Between, After).

%% Each part of the domains in which all the tests pass.
theory__all_pass([], Domains, Domains).
theory__all_pass([Test|Tests], Before, After) :-
    theory__narrow(Test, yes, Before, Between),
    theory__all_pass(Tests, Between, After).

%% Each part in which some test fails: the first does, or it passes and a later one fails.
theory__one_fails([Test|_], Before, After) :- theory__narrow(Test, no, Before, After).
theory__one_fails([Test|Tests], Before, After) :-
    theory__narrow(Test, yes, Before, Between),
    theory__one_fails(Tests, Between, After).

% Each of the disjoint parts of the domains in which the test gives the verdict.
theory__narrow(at_least(Count, Tests), Verdict, Before, After) :- !,
    theory__length(Tests, All),
    ( Verdict == yes -> Needed = Count ; Needed is All - Count + 1 ),
    theory__enough(Needed, Tests, All, Verdict, Before, After).
theory__narrow(Test, Verdict, Before, After) :-
    theory__parts(Test, Name, Core, Missing),
    (   Verdict == yes -> theory__narrowed(Before, Name, Core, Missing, After)
    ;   theory__opposite(Core, Other), theory__opposite(Missing, OtherMissing),
        theory__narrowed(Before, Name, Other, OtherMissing, After)
    ).

%% Each part in which at least Needed of the Left tests give the verdict: the first gives it, or does not.
theory__enough(0, _, _, _, Before, After) :- !, After = Before.
theory__enough(Needed, [Test|Tests], Left, Verdict, Before, After) :-
    Needed =< Left,
    ( Own = Verdict, Still is Needed - 1 ; theory__opposite(Verdict, Own), Still = Needed ),
    theory__narrow(Test, Own, Before, Between),
    Fewer is Left - 1,
    theory__enough(Still, Tests, Fewer, Verdict, Between, After).

theory__opposite(above(Cut), up_to(Cut)).
theory__opposite(up_to(Cut), above(Cut)).
theory__opposite(among(Values), besides(Values)).
theory__opposite(besides(Values), among(Values)).
theory__opposite(yes, no).
theory__opposite(no, yes).

%% The domains with one feature restricted by an atomic test. Fails if its domain becomes empty.
theory__narrowed([Name = Value|Rest], Name, Core, Missing, [Name = Value|Rest]) :- !,
    theory__passes(Value, Core, Missing).
theory__narrowed([free(Name, Old, OldMissing)|Rest], Name, Core, Missing, [free(Name, New, NewMissing)|Rest]) :- !,
    theory__within(Old, Core, New),
    ( Missing == yes -> NewMissing = OldMissing ; NewMissing = no ),
    \+ ( New == [], NewMissing == no ).
%% if one_hot
theory__narrowed([one_hot(Names, Old)|Rest], Name, Core, Missing, [one_hot(Names, New)|Rest]) :-
    theory__in(Name, Names), !,
    findall(Assignment,
            ( theory__member(Assignment, Old), theory__setting_value(Assignment, Name, Value), theory__passes(Value, Core, Missing) ),
            New),
    New \== [].
%% end
theory__narrowed([Domain|Before], Name, Core, Missing, [Domain|After]) :-
    theory__narrowed(Before, Name, Core, Missing, After).

%% The values, as a span or a list, that pass the core of a test. An empty span is [].
theory__within(span(Low, High), Core, Values) :- !,
    (   Core = above(Cut), theory__ordered(Low, Cut) -> theory__span(Cut, High, Values)
    ;   Core = up_to(Cut), theory__ordered(Cut, High) -> theory__span(Low, Cut, Values)
    ;   Core = among(Listed)
    ->  findall(Value, ( theory__member(Value, Listed), theory__in_span(Value, Low, High) ), Values)
    ;   Values = span(Low, High)
    ).
theory__within(Old, Core, New) :- findall(Value, ( theory__member(Value, Old), theory__passes(Value, Core, no) ), New).

theory__in_span(Value, Low, High) :- ( Low == open -> true ; Value > Low ), theory__ordered(Value, High).

theory__span(Low, High, []) :- number(Low), number(High), Low >= High, !.
theory__span(Low, High, span(Low, High)).

%% The tests that distinguish a box from the one that it was narrowed from.
theory__added_test([Old|_], [New|_], Test) :- New \== Old, theory__domain_test(New, Old, Test).
theory__added_test([_|Start], [_|Domains], Test) :- theory__added_test(Start, Domains, Test).

%% if one_hot
theory__domain_test(one_hot(Names, Assignments), one_hot(_, Old), Test) :-
    theory__group_test(Names, Assignments, Test),
    \+ theory__group_test(Names, Old, Test).
%% end
theory__domain_test(free(Name, [], _), _, Test) :- !, Test = is_missing(Name).
theory__domain_test(free(Name, Values, _), free(_, Values, _), Test) :- !, Test = not_missing(Name).
theory__domain_test(free(Name, Values, Missing), free(_, Old, _), Test) :-
    theory__values_test(Values, Name, Plain),
    \+ theory__values_test(Old, Name, Plain),
    ( Missing == yes -> Test = or_missing(Plain) ; Test = Plain ).

theory__values_test(span(Low, _), Name, Name > Low) :- number(Low).
theory__values_test(span(_, High), Name, Name =< High) :- number(High).
theory__values_test([Value|Values], Name, one_of(Name, [Value|Values])).
