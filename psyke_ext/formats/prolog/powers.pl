%% The limit is MAX_EXPONENT of rules/equations.py.
% The product of powers. Its logarithm is clipped to [-300, 300] to prevent overflow.
theory__powers(Powers, Product) :-
    theory__exponent(Powers, 0, Exponent), theory__limited(Exponent, Limited), Product is exp(Limited).

theory__limited(Exponent, Limited) :-
    ( Exponent < -300 -> Limited = -300 ; Exponent > 300 -> Limited = 300 ; Limited = Exponent ).

%% tuProlog keeps only nine digits of a quotient.
theory__exponent([], Total, Total).
theory__exponent([Factor ** Power|Powers], Before, Total) :-
    ( Power = Distance / Step -> Steps is Distance * float(Step) ** (-1.0) ; Steps is Power ),
    After is Before + log(Factor) * Steps,
    theory__exponent(Powers, After, Total).
