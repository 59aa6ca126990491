% 4 rules for diagnosis, extracted by PRELIM. The first match gives the answer. An absent value is the atom missing.
diagnosis(MeanRadius, MeanTexture, MeanPerimeter, _, _, _, _, MeanConcavePoints, _, _, _, _, _, _,
        _, _, _, _, _, _, WorstRadius, _, WorstPerimeter, _, _, _, _, WorstConcavePoints, _, _, Diagnosis) :-
    diagnosis__label(Diagnosis),
    diagnosis_rule(_, MeanRadius, MeanTexture, MeanPerimeter, MeanConcavePoints, WorstRadius,
            WorstPerimeter, WorstConcavePoints, Answer), !, Diagnosis = Answer.

diagnosis_rule(_, MeanRadius, MeanTexture, MeanPerimeter, MeanConcavePoints, WorstRadius,
        WorstPerimeter, WorstConcavePoints, Diagnosis) :- diagnosis__check('mean radius', number, MeanRadius),
    diagnosis__check('mean texture', number, MeanTexture), diagnosis__check('mean perimeter', number, MeanPerimeter),
    diagnosis__check('mean concave points', number, MeanConcavePoints),
    diagnosis__check('worst radius', number, WorstRadius), diagnosis__check('worst perimeter', number, WorstPerimeter),
    diagnosis__check('worst concave points', number, WorstConcavePoints), diagnosis__label(Diagnosis), fail.
    % Input check.
diagnosis_rule(1, _, MeanTexture, _, MeanConcavePoints, _, WorstPerimeter, _, malignant) :-
    number(MeanTexture), MeanTexture > 18.3, number(MeanConcavePoints), MeanConcavePoints > 0.056,
    number(WorstPerimeter), WorstPerimeter > 106.  % support 31 training rows, fidelity 1.000
diagnosis_rule(2, _, _, _, MeanConcavePoints, _, _, WorstConcavePoints, malignant) :-
    number(MeanConcavePoints), MeanConcavePoints > 0.056, number(WorstConcavePoints), WorstConcavePoints > 0.15.
    % support 6 training rows, fidelity 1.000
diagnosis_rule(3, MeanRadius, _, MeanPerimeter, _, WorstRadius, _, _, malignant) :-
    number(MeanRadius), MeanRadius > 16, number(MeanPerimeter), MeanPerimeter > 99,
    number(WorstRadius), WorstRadius > 17.7.  % support 2 training rows, fidelity 1.000
diagnosis_rule(4, _, _, _, _, _, _, _, benign).  % support 61 training rows, fidelity 0.984

% Helpers.
diagnosis__label(Label) :- ( atomic(Label) -> diagnosis__check(diagnosis, one_of([benign, malignant]), Label) ; true ).
diagnosis__check(_, Type, Value) :- ground(Value), ( Value == missing ; diagnosis__is(Type, Value) ), !.
diagnosis__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ), throw(error(Formal, context(_, Name))).
diagnosis__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
diagnosis__is(one_of(Known), Value) :- diagnosis__member(Value, Known) ; Value = text(Text), \+ diagnosis__member(Text, Known).
diagnosis__is(one_of(Known), Value) :-
    atom(Value), diagnosis__outline(Value, Outline),
    \+ ( diagnosis__member(Other, [missing|Known]), diagnosis__outline(Other, Outline) ).
diagnosis__outline(Value, Outline) :-
    ( atom(Value) -> atom_codes(Value, Codes) ; number(Value), number_codes(Value, Codes) ),
    findall(Lower, ( diagnosis__member(C, Codes), C > 32, C =\= 45, C =\= 95, Lower is C \/ 32 ), Outline).
diagnosis__member(Item, [First|Rest]) :- Item = First ; diagnosis__member(Item, Rest).
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
