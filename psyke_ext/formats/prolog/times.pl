%% Converts dates, datetimes and times of day to numbers, for the rule clauses. time_terms.pl is the inverse.
%%
% Compares two times of a kind. It fails if one is missing.
theory__as(Kind, Test) :-
    Test =.. [Order, A, B], theory__count(Kind, A, X), theory__count(Kind, B, Y),
    Goal =.. [Order, X, Y], call(Goal).

% A time in days or seconds since 1970, or in seconds since midnight. It fails if there is no such time.
theory__count(_, Value, Count) :- number(Value), !, Count = Value.
%% if calendar
theory__count(date, date(Y, M, D), Days) :-
    integer(Y), integer(M), integer(D), Y >= 100, M >= 1, M =< 12, D >= 1,
    theory__day(Y, M, D, Days), theory__day(Y, M + 1, 1, NextMonth), Days < NextMonth.
%% end
%% if clock
theory__count(time, time(H, Min, S), Seconds) :-
    integer(H), integer(Min), number(S), H >= 0, H < 24, Min >= 0, Min < 60, S >= 0, S < 60,
    Seconds is 3600 * H + 60 * Min + floor(S * 1.0).
%% end
%% if datetimes
theory__count(datetime, Value, Seconds) :-
    ( Value = date(Y, M, D) -> Clock = time(0, 0, 0) ; Value = datetime(Y, M, D, H, Min, S), Clock = time(H, Min, S) ),
    theory__count(date, date(Y, M, D), Days), theory__count(time, Clock, Rest), Seconds is 86400 * Days + Rest.
%% end
%% if calendar

%% Years start in March here, so that a leap day comes last. Any five months from then on have 153 days.
theory__day(Y, M, D, Days) :-
    Year is Y + (M + 9) // 12 - 1, InYear is (153 * ((M + 9) mod 12) + 2) // 5 + D,
    Days is 365 * Year + Year // 4 - Year // 100 + Year // 400 + InYear - 719469.
%% end
