% 3 rules for species, extracted by GridEx. The first match gives the answer.
% Call species/5, below the rules, with the atom missing for an absent value.
%
%   PetalWidthCm  petal width (cm) (numeric)
%   Species       species (the answer)

% Rule 1: support 29 rows, fidelity 1.000
species_rule(1, PetalWidthCm, 'setosa') :-
    number(PetalWidthCm), PetalWidthCm =< 0.7.

% Rule 2: support 19 rows, fidelity 0.947
species_rule(2, PetalWidthCm, 'versicolor') :-
    number(PetalWidthCm), PetalWidthCm =< 1.65.

% Rule 3, the default: support 27 rows, fidelity 0.963
species_rule(3, _, 'virginica').

% Takes every column, in order, and succeeds once.
species(_SepalLengthCm, _SepalWidthCm, _PetalLengthCm, PetalWidthCm, Species) :-
    species_given([PetalWidthCm]),
    species_rule(_, PetalWidthCm, Answer),
    !,
    Species = Answer.

% An unbound input would fail every test and so get the default answer; refuse it instead.
species_given(Inputs) :- ground(Inputs), !.
species_given(_) :- throw(error(instantiation_error, species_given/1)).
