%% For equations whose boxes are split by category: those with tables, or with the columns of a one-hot group.
%%
% Whether the equation can reach its range with the best value of every domain. This prunes the search, which
% would otherwise enumerate all assignments of all groups.
theory__may_reach(Equation, Variables, Domains, Point, Low, High) :-
    theory__output(Equation, Point, Output),
    ( theory__ordered(Low, Output) -> Target = High, Sign = -1 ; Target = Low, Sign = 1 ),
    findall(Gain, ( theory__member(Domain, Domains), theory__gain(Domain, Equation, Variables, Sign, Point, Gain) ), Gains),
    theory__total(Gains, Total),
%% if products
    theory__distance(Equation, Output, Target, Distance),
    ( Equation = product(_, _) -> Size = 1 ; Size is abs(Output) ),
    Sign * Distance =< Total + 1.0e-9 * (Total + Size).
%% else
    Sign * (Target - Output) =< Total + 1.0e-9 * (Total + abs(Output)).
%% end

theory__gain(free(Name, Values, Missing), _, Variables, Sign, Point, Gain) :-
    theory__member(Name * Factor, Variables),
    ( Sign * Factor > 0 -> Direction = 1 ; Direction = -1 ),
    theory__limit(Name, Direction, [free(Name, Values, Missing)], Limit),
    theory__value(Point, Name, Value),
    Gain is Sign * Factor * (Limit - Value),
    Gain > 0.
%% if lookups
theory__gain(free(Name, Values, _), Equation, _, Sign, Point, Gain) :-
    theory__table(Equation, Name, Table, Other),
    theory__value(Point, Name, Own),
    theory__by(Own, Table, Other, Before),
    findall(Change,
            ( theory__member(Value, Values), theory__by(Value, Table, Other, After),
%% if products
              theory__distance(Equation, Before, After, Distance), Change is Sign * Distance ),
%% else
              Change is Sign * (After - Before) ),
%% end
            Changes),
    theory__greatest(Changes, 0, Gain).
%% end
%% if one_hot
theory__gain(one_hot(Names, Assignments), Equation, _, Sign, Point, Gain) :-
    theory__output(Equation, Point, Before),
    findall(Change,
            ( theory__member(Assignment, Assignments), theory__setting_pairs(Assignment, Names, Pairs), theory__append(Pairs, Point, Moved),
%% if products
              theory__output(Equation, Moved, After),
              theory__distance(Equation, Before, After, Distance), Change is Sign * Distance ),
%% else
              theory__output(Equation, Moved, After), Change is Sign * (After - Before) ),
%% end
            Changes),
    theory__greatest(Changes, 0, Gain).
%% end

theory__total([], 0).
theory__total([Number|Numbers], Total) :- theory__total(Numbers, Rest), Total is Number + Rest.

theory__greatest([], Greatest, Greatest).
theory__greatest([Number|Numbers], Best, Greatest) :-
    ( Number > Best -> theory__greatest(Numbers, Number, Greatest) ; theory__greatest(Numbers, Best, Greatest) ).
