%% The library computes on numbers. This file converts its solutions back to the terms that times.pl parses.
%%
% The internal representation of a value.
theory__counted(Name, Value, Count) :- theory__type(Name, valid(Kind)), theory__count(Kind, Value, Count), !.
theory__counted(_, Value, Value).

% If a query has a time term, such as date(2024, 3, 1), all times in its solutions are terms.
theory__as_given(Given, Answer, Shown) :-
    ( theory__has_time_term(Given) -> theory__with_time_terms(Answer, Dated) ; Dated = Answer ),
    Shown = Dated.

theory__has_time_term(Term) :-
    compound(Term),
    Term =.. [Functor|Arguments],
    (   theory__in(Functor, [date, datetime, time]) -> true
    ;   theory__member(Argument, Arguments), theory__has_time_term(Argument)
    ).

theory__with_time_terms(Term, Term) :- \+ compound(Term), !.
theory__with_time_terms(one_of(Name, Counts), one_of(Name, Terms)) :- !,
    findall(Term, ( theory__member(Count, Counts), theory__time_term(Name, Count, Term) ), Terms).
theory__with_time_terms(reason(Name = Count, Direction, To, Effect), reason(Name = Term, Direction, Towards, Effect)) :- !,
    theory__time_term(Name, Count, Term),
    theory__time_term(Name, To, Towards).
theory__with_time_terms(Test, Dated) :-
    Test =.. [Operator, Name, Count], theory__in(Operator, ['=', '>', '=<']), !,
    theory__time_term(Name, Count, Term),
    Dated =.. [Operator, Name, Term].
theory__with_time_terms(Term, Dated) :-
    Term =.. [Functor|Arguments],
    theory__each_with_time_terms(Arguments, DatedArguments),
    Dated =.. [Functor|DatedArguments].

theory__each_with_time_terms([], []).
theory__each_with_time_terms([Term|Terms], [Dated|Rest]) :-
    theory__with_time_terms(Term, Dated),
    theory__each_with_time_terms(Terms, Rest).

%% Times are integers, so a threshold may be rounded down. Any value that has no time term is unchanged.
theory__time_term(Name, Count, Term) :-
    number(Count), theory__type(Name, valid(Kind)), theory__is(valid(Kind), Count),
    Whole is floor(Count * 1.0),
    theory__fields(Kind, Whole, Term),
    theory__count(Kind, Term, _),
    !.
theory__time_term(_, Value, Value).

%% if calendar
%% A year has 146097 / 400 days on average, so the estimate is off by at most one year.
theory__fields(date, Days, date(Y, M, D)) :-
    Estimate is (Days + 719528) * 400 // 146097,
    theory__member(Off, [1, 0, -1]), Y is Estimate + Off, theory__day(Y, 1, 1, NewYear), NewYear =< Days,
    theory__member(M, [12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]), theory__day(Y, M, 1, First), First =< Days,
    !,
    D is Days - First + 1.
%% end
%% if clock
theory__fields(time, Seconds, time(H, Min, S)) :- H is Seconds // 3600, Min is Seconds // 60 mod 60, S is Seconds mod 60.
%% end
%% if datetimes
theory__fields(datetime, Seconds, datetime(Y, M, D, H, Min, S)) :-
    Rest is Seconds mod 86400,
    Days is (Seconds - Rest) // 86400,
    theory__fields(date, Days, date(Y, M, D)),
    theory__fields(time, Rest, time(H, Min, S)).
%% end
