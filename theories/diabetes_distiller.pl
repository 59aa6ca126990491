% 4 rules for progression, extracted by Distiller. The first match gives the answer.
% An absent value is the atom missing.
progression(_Age, _Sex, Bmi, Bp, _S1, S2, _S3, _S4, S5, S6, Progression) :-
    progression_rule(_, Bmi, Bp, S2, S5, S6, Answer), !,
    ( number(Progression), number(Answer) -> Progression =:= Answer ; Progression = Answer ).

progression_rule(_, Bmi, Bp, S2, S5, S6, _) :-
    progression__check(bmi, number, Bmi), progression__check(bp, number, Bp), progression__check(s2, number, S2),
    progression__check(s5, number, S5), progression__check(s6, number, S6), fail.  % Input check.
progression_rule(1, Bmi, _, S2, S5, _, 100) :- number(Bmi), Bmi =< 26.96, number(S2), S2 =< 187, number(S5), S5 =< 4.6.
    % support 170 training rows, mean error 18.7 (20%), model gives 54.4 to 189
progression_rule(2, Bmi, Bp, _, _, S6, 158) :- number(Bmi), Bmi =< 32.8, number(Bp), Bp =< 105, number(S6), S6 =< 100.
    % support 133 training rows, mean error 26.7 (18%), model gives 93 to 250
progression_rule(3, Bmi, _, S2, S5, _, 245) :- number(Bmi), Bmi > 27.6, number(S2), S2 =< 200, number(S5), S5 > 4.6.
    % support 76 training rows, mean error 24.6 (10%), model gives 185 to 329
progression_rule(4, _, _, _, _, _, 182).  % support 63 training rows, mean error 29.5 (19%), model gives 96 to 266

% Helpers.
progression__check(_, Type, Value) :- ground(Value), ( Value == missing ; progression__is(Type, Value) ), !.
progression__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ), throw(error(Formal, context(_, Name))).
progression__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
