% 3 rules for progression, extracted by GridREx. The first match gives the answer. An absent value is the atom missing.
progression(Age, Sex, Bmi, Bp, _S1, _S2, S3, _S4, S5, S6, Progression) :-
    progression_rule(_, Age, Sex, Bmi, Bp, S3, S5, S6, Answer), !,
    ( number(Progression), number(Answer) -> Progression =:= Answer ; Progression = Answer ).

progression_rule(_, Age, Sex, Bmi, Bp, S3, S5, S6, _) :-
    progression__check(age, number, Age), progression__check(sex, number, Sex), progression__check(bmi, number, Bmi),
    progression__check(bp, number, Bp), progression__check(s3, number, S3), progression__check(s5, number, S5),
    progression__check(s6, number, S6), fail.  % Input check.
progression_rule(1, _, Sex, Bmi, Bp, _, S5, S6, Progression) :-
    number(S6), S6 > 79, S6 =< 102, progression__or(Sex, 2, SexUsed), progression__or(Bmi, 26.3, BmiUsed),
    progression__or(Bp, 94, BpUsed), progression__or(S5, 4.64, S5Used),
    Sum is -361 - 19 * SexUsed + 6.7 * BmiUsed + 1.2 * BpUsed + 54 * S5Used,
    ( Sum < 0 -> Progression = 0 ; Progression = Sum ).
    % support 217 training rows, mean error 14.9 (12%), model gives 42.2 to 304
progression_rule(2, _, _, Bmi, Bp, S3, S5, S6, Progression) :-
    number(S6), S6 > 102, progression__or(Bmi, 26.3, BmiUsed), progression__or(Bp, 94, BpUsed),
    progression__or(S3, 50, S3Used), progression__or(S5, 4.64, S5Used),
    Sum is -288.6 + 6.15 * BmiUsed + 1.38 * BpUsed - 0.86 * S3Used + 41.4 * S5Used,
    ( Sum < 0 -> Progression = 0 ; Progression = Sum ).
    % support 53 training rows, mean error 11.9 (7.2%), model gives 55.4 to 280
progression_rule(3, Age, Sex, Bmi, _, _, S5, _, Progression) :-
    progression__or(Age, 49, AgeUsed), progression__or(Sex, 2, SexUsed), progression__or(Bmi, 26.3, BmiUsed),
    progression__or(S5, 4.64, S5Used), Sum is -180.3 - 0.89 * AgeUsed - 18.5 * SexUsed + 6.74 * BmiUsed + 46 * S5Used,
    ( Sum < 0 -> Progression = 0 ; Progression = Sum ).
    % support 61 training rows, mean error 13.2 (12%), model gives 55.7 to 259

% Helpers.
progression__or(Value, Fill, Used) :- ( Value == missing -> Used = Fill ; Used = Value ).
progression__check(_, Type, Value) :- ground(Value), ( Value == missing ; progression__is(Type, Value) ), !.
progression__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ), throw(error(Formal, context(_, Name))).
progression__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
