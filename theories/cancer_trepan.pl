% 2 rules for diagnosis, extracted by TREPAN. The first match gives the answer. An absent value is the atom missing.
diagnosis(_, MeanTexture, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, WorstRadius, _,
        WorstPerimeter, WorstArea, _, _, _, WorstConcavePoints, _, _, Diagnosis) :- diagnosis__label(Diagnosis),
    diagnosis_rule(_, MeanTexture, WorstRadius, WorstPerimeter, WorstArea, WorstConcavePoints, Answer), !, Diagnosis = Answer.
diagnosis_rule(_, MeanTexture, WorstRadius, WorstPerimeter, WorstArea, WorstConcavePoints, Diagnosis) :-
    diagnosis__check('mean texture', number, MeanTexture), diagnosis__check('worst radius', number, WorstRadius),
    diagnosis__check('worst perimeter', number, WorstPerimeter), diagnosis__check('worst area', number, WorstArea),
    diagnosis__check('worst concave points', number, WorstConcavePoints), diagnosis__label(Diagnosis), fail.  % Input check.
diagnosis_rule(1, MeanTexture, WorstRadius, WorstPerimeter, WorstArea, WorstConcavePoints, benign) :-
    diagnosis__at_least(3, [(number(WorstPerimeter), WorstPerimeter =< 110), (number(WorstConcavePoints), WorstConcavePoints =< 0.1517),
        (number(WorstArea), WorstArea =< 776), (number(MeanTexture), MeanTexture =< 20.24), (number(WorstRadius), WorstRadius =< 15.86)]).
    % support 273 training rows, fidelity 0.938
diagnosis_rule(2, _, _, _, _, _, malignant).  % support 153 training rows, fidelity 0.928
% Helpers.
diagnosis__label(Label) :- ( atomic(Label) -> diagnosis__check(diagnosis, one_of([benign, malignant]), Label) ; true ).
diagnosis__at_least(Count, _) :- Count =< 0, !.
diagnosis__at_least(Count, [Goal|Goals]) :- ( call(Goal) -> diagnosis__at_least(Count - 1, Goals) ; diagnosis__at_least(Count, Goals) ).
diagnosis__check(_, Type, Value) :- ground(Value), ( Value == missing ; diagnosis__is(Type, Value) ), !.
diagnosis__check(Name, Type, Value) :- ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value) ; Formal = domain_error(Type, Value) ), throw(error(Formal, context(_, Name))).
diagnosis__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
diagnosis__is(one_of(Known), Value) :- diagnosis__member(Value, Known) ; Value = text(Text), \+ diagnosis__member(Text, Known).
diagnosis__is(one_of(Known), Value) :- atom(Value), diagnosis__outline(Value, Outline), \+ ( diagnosis__member(Other, [missing|Known]), diagnosis__outline(Other, Outline) ).
diagnosis__outline(Value, Outline) :- ( atom(Value) -> atom_codes(Value, Codes) ; number(Value), number_codes(Value, Codes) ), findall(Lower, ( diagnosis__member(C, Codes), C > 32, C =\= 45, C =\= 95, Lower is C \/ 32 ), Outline).
diagnosis__member(Item, [First|Rest]) :- Item = First ; diagnosis__member(Item, Rest).
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
