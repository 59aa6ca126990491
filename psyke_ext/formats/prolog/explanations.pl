%% Why and why not, as in reasoning/explanations.py.
%%
% theory_predict(+Row, ?Output): a row is a list of Feature = Value, with every feature that the rules use.
theory_predict(Given, Output) :-
    theory__whole_row(Given, Row),
    theory__fired(Row, _, Output).

% theory_why(+Row, ?Output, -Rule, -Tests, -RuledOut): the rule that fires and its tests. RuledOut has a term
% rule(Number, Output, FailedTests) for each earlier rule with another output.
theory_why(Given, Output, Rule, Tests, RuledOut) :-
    theory__whole_row(Given, Row),
    theory__fired(Row, Rule, Output),
    theory_rule_info(Rule, Passed, Own, _, _),
    findall(rule(Number, Other, Failed),
            ( theory_rule_info(Number, Earlier, Other, _, _), Number < Rule, Other \== Own,
              theory__failed(Earlier, Row, Failed) ),
            Excluded),
    theory__as_given(Given, Passed-Excluded, Tests-RuledOut).

% theory_why_not(+Row, +Wanted, -Rule, -Reason): for each rule that could give Wanted, why it does not. Reason is
% fails(Tests), preceded_by(Rule) or gives(Number). There is no solution if the row does get Wanted.
% Wanted is a class or, for numbers, a number, at_least(Low), at_most(High) or between(Low, High).
%% if deferrals
% It may also be ask(model), which matches only deferrals.
%% end
theory_why_not(Given, Wanted, Rule, Reason) :-
    theory__whole_row(Given, Row),
    theory__goal(Wanted, Goal),
    \+ ( theory__fired(Row, _, Answer), theory__meets(Goal, Answer) ),
    theory__candidate(Goal, Rule, Tests),
    theory__failed(Tests, Row, Failed),
%% if one_hot
    \+ ( Failed \== [], theory__impossible(Rule) ),
%% end
    (   Failed \== [] -> theory__as_given(Given, fails(Failed), Reason)
    ;   theory__fired(Row, First, Output),
        ( First < Rule -> Reason = preceded_by(First) ; Reason = gives(Output) )
    ).

%% The first matching rule. Rule and Output are unified after the cut, so that bound ones cannot select a later rule.
theory__fired(Row, Rule, Output) :-
%% if labels
    theory__label(Output),
%% end
    theory_inputs(Names),
    theory__arguments(Names, Row, Answer, Arguments),
    Call =.. [theory_rule, First|Arguments],
    call(Call),
    !,
    Rule = First,
%% if labels
    Output = Answer.
%% else
    ( number(Output), number(Answer) -> Output =:= Answer ; Output = Answer ).
%% end

%% The row's values of the named features, and then Last.
theory__arguments([], _, Last, [Last]).
theory__arguments([Name|Names], Row, Last, [Value|Values]) :-
    theory__value(Row, Name, Value),
    theory__arguments(Names, Row, Last, Values).

%% Fails if the row does not have the feature.
theory__value([Name = Found|_], Name, Value) :- !, Value = Found.
theory__value([_|Row], Name, Value) :- theory__value(Row, Name, Value).

%% The tests that the row fails.
theory__failed(Tests, Row, Failed) :-
    findall(Test, ( theory__member(Test, Tests), \+ theory__holds(Test, Row) ), Failed).

theory__holds(at_least(Count, Tests), Row) :- !,
    findall(Test, ( theory__member(Test, Tests), theory__holds(Test, Row) ), Held),
    theory__length(Held, Number),
    Number >= Count.
theory__holds(Test, Row) :-
    theory__parts(Test, Name, Core, Missing),
    theory__value(Row, Name, Value),
    theory__passes(Value, Core, Missing).

%% The value is one of those listed.
theory__in(Value, [First|_]) :- Value == First, !.
theory__in(Value, [_|Rest]) :- theory__in(Value, Rest).

%% Tau Prolog has no append/3 until a module is loaded.
theory__append([], Items, Items).
theory__append([Item|Front], Back, [Item|Items]) :- theory__append(Front, Back, Items).

%% tuProlog has no length/2.
theory__length([], 0).
theory__length([_|Items], Length) :- theory__length(Items, Shorter), Length is Shorter + 1.

% An atomic test is a feature, a core test of non-missing values, and whether a missing value passes.
theory__parts(Name > Low, Name, above(Low), no).
theory__parts(Name =< High, Name, up_to(High), no).
theory__parts(one_of(Name, Values), Name, among(Values), no).
theory__parts(none_of(Name, Values), Name, besides(Values), no).
theory__parts(is_missing(Name), Name, among([]), yes).
theory__parts(not_missing(Name), Name, besides([]), no).
theory__parts(or_missing(Test), Name, Core, yes) :- theory__parts(Test, Name, Core, _).

theory__passes(missing, _, Missing) :- !, Missing == yes.
theory__passes(Value, above(Low), _) :- Value > Low.
theory__passes(Value, up_to(High), _) :- Value =< High.
theory__passes(Value, among(Values), _) :- theory__in(Value, Values).
theory__passes(Value, besides(Values), _) :- \+ theory__in(Value, Values).

%% The desired outcome, as class(Label), range(Low, High) or deferral. A bound of a range may be the atom open.
theory__goal(Wanted, Goal) :-
    theory__given([Wanted]),
    (   theory_outcomes(classes(Classes)), theory__in(Wanted, Classes) -> Goal = class(Wanted)
%% if deferrals
    ;   Wanted == ask(model) -> Goal = deferral
%% end
    ;   theory_outcomes(numbers), theory__range(Wanted, Low, High) -> Goal = range(Low, High)
    ;   theory__throw(unknown_outcome(Wanted))
    ).

theory__range(Number, Number, Number) :- number(Number).
theory__range(at_least(Low), Low, open) :- number(Low).
theory__range(at_most(High), open, High) :- number(High).
theory__range(between(Low, High), Low, High) :- number(Low), number(High), Low =< High.

%% if deferrals
theory__meets(Goal, ask(model)) :- !, Goal == deferral.
%% end
theory__meets(class(Wanted), Output) :- Output == Wanted.
theory__meets(range(Low, High), Output) :- theory__ordered(Low, Output), theory__ordered(Output, High).

%% Low =< High, where an open bound passes.
theory__ordered(Low, High) :- ( ( Low == open ; High == open ) -> true ; Low =< High ).

%% Each rule whose output could meet the goal. An equation can within its bounds, but a product is positive.
%% if deferrals
theory__candidate(deferral, Rule, Tests) :- !, theory_rule_info(Rule, Tests, ask(model), _, _).
%% end
theory__candidate(Goal, Rule, Tests) :-
    theory_rule_info(Rule, Tests, Output, _, _),
%% if products
    \+ ( ( Output = product(_, _) ; Output = within(_, _, product(_, _)) ), Goal = range(_, Top), number(Top), Top =< 0 ),
%% end
%% if bounds
    (   Output = within(Least, Most, _)
    ->  Goal = range(Low, High), theory__ordered(Low, Most), theory__ordered(Least, High)
%% if products
    ;   Output = product(_, _) -> true
%% end
    ;   Output = equation(_, _) -> true
    ;   theory__meets(Goal, Output)
    ).
%% else
%% if products
    ( ( Output = equation(_, _) ; Output = product(_, _) ) -> true ; theory__meets(Goal, Output) ).
%% else
    ( Output = equation(_, _) -> true ; theory__meets(Goal, Output) ).
%% end
%% end
