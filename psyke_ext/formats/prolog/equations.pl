%% Mirrors reasoning/neighborhood.py; change the two together. Split is none if Point is a solution. Otherwise it says
%% how to split the box, and the cost of Point is a lower bound for the parts.
%%
% Moves a point within its box until the rule's equation is in range, the most effective variable first.
%% if deferrals
theory__adjusted(_, deferral, _, Point, Point, none).
%% end
%% if bounds
theory__adjusted(Rule, range(WantedLow, WantedHigh), Domains, Start, Point, Split) :-
    theory_rule_info(Rule, _, Own, _, _),
    theory__unbounded(Own, range(WantedLow, WantedHigh), Equation, range(Low, High)),
%% else
theory__adjusted(Rule, range(Low, High), Domains, Start, Point, Split) :-
    theory_rule_info(Rule, _, Equation, _, _),
%% end
    theory_levers(Rule, Variables),
    theory__output(Equation, Start, Output),
    (   theory__meets(range(Low, High), Output)
    ->  Point = Start, Split = none
    ;   theory__member(Name * _, Variables), theory__member(free(Name, span(_, _), yes), Domains)
    ->  Point = Start, Split = is_missing(Name)
%% if one_hot
    ;   theory__open_group(Variables, Domains, Names)
    ->  theory__may_reach(Equation, Variables, Domains, Start, Low, High),
        Point = Start, Split = each_setting(Names)
%% end
%% if lookups
    ;   theory__open_table(Equation, Domains, Start, ByCategory)
    ->  theory__may_reach(Equation, Variables, Domains, Start, Low, High),
        Point = Start, Split = ByCategory
%% end
    ;   ( theory__ordered(Low, Output) -> Target = High ; Target = Low ),
        theory__solve(Variables, aim(Equation, range(Low, High), Target), Domains, Start, Point, Split)
    ).

%% if bounds
% An equation without its bounds, and its required range. A bound inside the target range opens that side.
theory__unbounded(within(Least, Most, Equation), range(Low, High), Equation, range(From, To)) :- !,
    ( number(Least), theory__ordered(Low, Least) -> From = open ; From = Low ),
    ( number(Most), theory__ordered(Most, High) -> To = open ; To = High ).
theory__unbounded(Output, Goal, Output, Goal).

%% end
%% The value of an output at a point.
theory__output(equation(Intercept, Terms), Point, Output) :- !,
    theory__sum(Terms, Point, Intercept, Output).
%% if products
theory__output(product(Base, Parts), Point, Output) :- !,
    theory__powers_at(Parts, Point, Powers),
    theory__powers(Powers, Growth),
    Grown is Base * Growth,
    theory__times_tables(Parts, Point, Grown, Output).
%% end
theory__output(Constant, _, Constant).

%% Adds from left to right, as the rule's own clause does.
theory__sum([], _, Total, Total).
%% if lookups
theory__sum([by(Name, Table, Other)|Terms], Point, Before, Total) :-
    theory__value(Point, Name, Value),
    theory__by(Value, Table, Other, Amount),
    After is Before + Amount,
    theory__sum(Terms, Point, After, Total).
%% end
theory__sum([Factor * or_else(Name, Fill)|Terms], Point, Before, Total) :-
    theory__value(Point, Name, Value),
    ( Value == missing -> After is Before + Factor * Fill ; After is Before + Factor * Value ),
    theory__sum(Terms, Point, After, Total).

%% Solves for each variable in turn: Needed is the value at which it alone reaches the target. If that exceeds its
%% limit, it is clipped and the next variable is used. For an integer the box is split at Needed. Any other number
%% is rounded to few digits.
theory__solve([Name * Factor|Variables], Aim, Domains, Start, Point, Split) :-
    Aim = aim(Equation, _, Target),
    theory__output(Equation, Start, Output),
    theory__value(Start, Name, Value),
%% if products
    theory__gap(Equation, Start, Output, Target, Gap),
    ( (Target - Output) * Factor > 0 -> Sign = 1 ; Sign = -1 ),
%% else
    Gap is Target - Output,
    ( Gap * Factor > 0 -> Sign = 1 ; Sign = -1 ),
%% end
    (   theory__limit(Name, Sign, Domains, Limit), Sign * (Limit - Value) > 0
%% if products
    ->  Needed is Value + Gap * float(Factor) ** (-1.0),
%% else
    ->  Needed is Value + Gap / Factor,
%% end
        (   Sign * (Needed - Limit) >= 0
        ->  theory__with(Start, Name, Limit, Moved),
            (   theory__reaches(Aim, Moved) -> Point = Moved, Split = none
            ;   theory__solve(Variables, Aim, Domains, Moved, Point, Split)
            )
        ;   theory_feature(Name, integer), Value =:= floor(Value * 1.0)
        ->  theory__with(Start, Name, Needed, Point),
            ( Sign > 0 -> Cut is floor(Needed) ; Cut is ceiling(Needed) - 1 ),
            Split = (Name =< Cut)
%% if products
        ;   ( theory__rounded(Name, Needed, Sign, New) ; Equation = product(_, _), New is Needed + Sign * 1.0e-12 * abs(float(Factor) ** (-1.0)) ),
            Sign * (New - Limit) =< 0,
%% else
        ;   theory__rounded(Name, Needed, Sign, New), Sign * (New - Limit) =< 0,
%% end
            theory__with(Start, Name, New, Point), theory__reaches(Aim, Point)
        ->  Split = none
        )
    ;   theory__solve(Variables, Aim, Domains, Start, Point, Split)
    ).

theory__reaches(aim(Equation, Goal, _), Point) :- theory__output(Equation, Point, Output), theory__meets(Goal, Output).

% The limit of a feature: the bound of its span or, if that is open, of its range.
theory__limit(Name, Sign, Domains, Limit) :-
    theory__member(free(Name, span(Low, High), _), Domains),
    theory__landings(Name, Low, High, Least, Most),
    theory_reach(Name, Lowest, Highest, _, _),
    ( Sign > 0 -> End = Most, Otherwise = Highest ; End = Least, Otherwise = Lowest ),
    ( End == open -> Limit = Otherwise ; Limit = End ).

% Rounded candidates just past the required value, on finer grids; then the value itself, and plus epsilon.
theory__rounded(Name, Needed, Sign, New) :-
    theory_reach(Name, _, _, Step, Per),
    theory__member(Finer, [1.0, 1000.0, 1000000.0]),
    abs(Needed * Per * Finer) < Step * 1.0e15,
    theory__member(Extra, [0, 1]),
    New is Sign * (ceiling(Sign * Needed * Per * Finer / Step) + Extra) * Step / (Per * Finer).
theory__rounded(_, Needed, _, Needed).
theory__rounded(_, Needed, Sign, New) :- New is Needed + Sign * abs(Needed) * 1.0e-7.

%% The point with another value for one feature.
theory__with([Name = _|Point], Name, Value, [Name = Value|Point]) :- !.
theory__with([Pair|Before], Name, Value, [Pair|After]) :- theory__with(Before, Name, Value, After).
