% 5 rules for progression, extracted by ITER. The first match gives the answer. An absent value is the atom missing.
progression(_Age, _Sex, Bmi, Bp, _S1, _S2, _S3, _S4, S5, _S6, Progression) :-
    progression_rule(_, Bmi, Bp, S5, Answer), !,
    ( number(Progression), number(Answer) -> Progression =:= Answer ; Progression = Answer ).

progression_rule(_, Bmi, Bp, S5, _) :-
    progression__check(bmi, number, Bmi), progression__check(bp, number, Bp), progression__check(s5, number, S5), fail.
    % Input check.
progression_rule(1, Bmi, _, S5, 79) :- number(Bmi), Bmi =< 27.6, number(S5), S5 =< 4.1.
    % support 46 training rows, mean error 18 (25%), model gives 42.2 to 125
progression_rule(2, Bmi, _, S5, 114) :- number(Bmi), Bmi =< 27.6, number(S5), S5 =< 4.7.
    % support 104 training rows, mean error 22.2 (21%), model gives 55.4 to 199
progression_rule(3, Bmi, Bp, S5, 145) :- number(Bmi), Bmi =< 32.35, number(Bp), Bp =< 98.2, number(S5), S5 =< 5.
    % support 45 training rows, mean error 23 (17%), model gives 88 to 192
progression_rule(4, Bmi, _, S5, 186) :- number(Bmi), Bmi =< 30.05, number(S5), S5 =< 5.8.
    % support 70 training rows, mean error 22.3 (13%), model gives 113 to 244
progression_rule(5, _, _, _, 235).  % support 66 training rows, mean error 30.1 (14%), model gives 144 to 304

% Helpers.
progression__check(_, Type, Value) :- ground(Value), ( Value == missing ; progression__is(Type, Value) ), !.
progression__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ), throw(error(Formal, context(_, Name))).
progression__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
