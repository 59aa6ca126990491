% 3 rules for species, extracted by CART. The first match gives the answer. An absent value is the atom missing.
species(_SepalLengthCm, _SepalWidthCm, PetalLengthCm, PetalWidthCm, Species) :-
    species__label(Species), species_rule(_, PetalLengthCm, PetalWidthCm, Answer), !, Species = Answer.

species_rule(_, PetalLengthCm, PetalWidthCm, Species) :-
    species__check('petal length (cm)', number, PetalLengthCm),
    species__check('petal width (cm)', number, PetalWidthCm), species__label(Species), fail.  % Input check.
species_rule(1, PetalLengthCm, _, setosa) :- number(PetalLengthCm), PetalLengthCm =< 2.4.
    % support 29 training rows, fidelity 1.000
species_rule(2, _, PetalWidthCm, versicolor) :- number(PetalWidthCm), PetalWidthCm =< 1.75.
    % support 20 training rows, fidelity 0.950
species_rule(3, _, _, virginica).  % support 26 training rows, fidelity 1.000

% Helpers.
species__label(Label) :-
    ( atomic(Label) -> species__check(species, one_of([setosa, versicolor, virginica]), Label) ; true ).
species__check(_, Type, Value) :- ground(Value), ( Value == missing ; species__is(Type, Value) ), !.
species__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ), throw(error(Formal, context(_, Name))).
species__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
species__is(one_of(Known), Value) :- species__member(Value, Known) ; Value = text(Text), \+ species__member(Text, Known).
species__is(one_of(Known), Value) :-
    atom(Value), species__outline(Value, Outline),
    \+ ( species__member(Other, [missing|Known]), species__outline(Other, Outline) ).
species__outline(Value, Outline) :-
    ( atom(Value) -> atom_codes(Value, Codes) ; number(Value), number_codes(Value, Codes) ),
    findall(Lower, ( species__member(C, Codes), C > 32, C =\= 45, C =\= 95, Lower is C \/ 32 ), Outline).
species__member(Item, [First|Rest]) :- Item = First ; species__member(Item, Rest).
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
