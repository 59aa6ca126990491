%% Support for lookup tables in equations.pl.
%%
% Each table of an equation.
theory__table(Equation, Name, Table, Other) :- arg(2, Equation, Parts), theory__member(by(Name, Table, Other), Parts).

% How to split a box in which a table's value can still differ from its value at the point.
theory__open_table(Equation, Domains, Point, Split) :-
    theory__table(Equation, Name, Table, Other),
    (   theory__member(free(Name, Values, _), Domains)
    ->  theory__value(Point, Name, Own),
        theory__by(Own, Table, Other, Now),
        findall(Value, ( theory__member(Value, Values), theory__by(Value, Table, Other, New), New =\= Now ), Others),
        Others \== [],
        Split = one_of(Name, Others)
%% if one_hot
    ;   theory__open_group([Name * 1], Domains, Names)
    ->  Split = each_setting(Names)
%% end
    ).

% A lower bound on the remaining cost, from the best tables and then the numeric variables. It prunes
% combinations of too few categories. A cost of 1000 only puts a box last.
theory__further_cost(Rule, Goal, Domains, Row, Point, Cost) :-
%% if bounds
    theory_rule_info(Rule, _, Own, _, _),
    theory__unbounded(Own, Goal, Equation, range(Low, High)),
%% else
    theory_rule_info(Rule, _, Equation, _, _),
    Goal = range(Low, High),
%% end
    theory_levers(Rule, Variables),
    theory__output(Equation, Point, Output),
    ( theory__ordered(Low, Output) -> Target = High, Sign = -1 ; Target = Low, Sign = 1 ),
%% if products
    theory__distance(Equation, Output, Target, Distance),
    ( Equation = product(_, _) -> Size = 1 ; Size is abs(Output) ),
%% else
    Distance is Target - Output,
    Size is abs(Output),
%% end
    findall(Kind - Gain,
            ( theory__member(Domain, Domains), theory__gain(Domain, Equation, Variables, Sign, Point, Gain),
              theory__gain_kind(Domain, Row, Point, Kind) ),
            Gains),
    findall(Gain, theory__member(free - Gain, Gains), FreeGains),
    theory__total(FreeGains, Free),
    Gap is Sign * Distance - (1.0e-9 * (Sign * Distance + Size) + Free),
    findall(loss(Loss), ( theory__member(paid - Gain, Gains), Loss is -Gain ), Losses),
    theory__queued(Losses, [], BestFirst),
    findall(Gain - UnitCost,
            ( theory__member(Name * Factor, Variables), theory__member(lever(Name) - Gain, Gains),
              theory_scale(Name, Weight, _), UnitCost is Weight * abs(float(Factor) ** (-1.0)) ),
            Rates),
    theory__least_cost(BestFirst, Rates, Gap, Least),
    ( Least > 1000 -> Cost = 1000 ; Cost is floor(Least * 1024.0) * 0.0009765625 ).

%% A category that the point has changed is already costed. One-hot groups count as free, so the bound stays valid.
theory__gain_kind(free(Name, span(_, _), _), _, _, Kind) :- !, Kind = lever(Name).
theory__gain_kind(free(Name, _, _), Row, Point, Kind) :-
    theory__value(Row, Name, Old), theory__value(Point, Name, New), Old == New, !, Kind = paid.
theory__gain_kind(_, _, _, free).

%% The minimum cost of the numeric variables alone, and of one more category and then the rest.
theory__least_cost([], Rates, Gap, Cost) :- theory__levers_cost(Rates, Gap, 0, Cost).
theory__least_cost([loss(Loss)|Losses], Rates, Gap, Cost) :-
    theory__levers_cost(Rates, Gap, 0, Alone),
    Left is Gap + Loss,
    theory__least_cost(Losses, Rates, Left, Rest),
    ( Alone =< Rest + 1 -> Cost = Alone ; Cost is Rest + 1 ).

theory__levers_cost(_, Gap, Before, Cost) :- Gap =< 0, !, Cost = Before.
theory__levers_cost([], _, _, 1000).
theory__levers_cost([Gain - UnitCost|Rates], Gap, Before, Cost) :-
    ( Gap < Gain -> After is Before + Gap * UnitCost ; After is Before + Gain * UnitCost ),
    Left is Gap - Gain,
    theory__levers_cost(Rates, Left, After, Cost).
