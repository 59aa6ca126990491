%% Support for products in equations.pl. The decision variables are those of the product's logarithm.
%%
% A product matches a target number only within rounding error, since it skips some floats.
theory__relaxed(Rule, range(Wanted, Same), Relaxed) :-
    number(Wanted), number(Same), Wanted =:= Same,
    theory_rule_info(Rule, _, Output, _, _),
    ( Output = product(_, _) ; Output = within(_, _, product(_, _)) ),
    !,
    Low is Wanted - Wanted * 1.0e-12,
    High is Wanted + Wanted * 1.0e-12,
    Relaxed = range(Low, High).
theory__relaxed(_, Goal, Goal).

% A product's factors for numbers, as powers at a point.
theory__powers_at(Parts, Point, Powers) :-
    findall(Factor ** ((Used - Origin) / Step),
            ( theory__member(factor(Name, Factor, Origin, Step), Parts),
              theory__value(Point, Name, Value), theory__or(Value, Origin, Used) ),
            Powers).

%% Multiplies from left to right, as the rule's own clause does.
theory__times_tables([], _, Total, Total).
%% if lookups
theory__times_tables([by(Name, Table, Other)|Parts], Point, Before, Total) :-
    theory__value(Point, Name, Value),
    theory__by(Value, Table, Other, Factor),
    After is Before * Factor,
    theory__times_tables(Parts, Point, After, Total).
%% end
theory__times_tables([factor(_, _, _, _)|Parts], Point, Before, Total) :-
    theory__times_tables(Parts, Point, Before, Total).

% The difference of two outputs, on the scale on which the variables are additive.
theory__distance(product(_, _), From, To, Distance) :- !, Distance is log(To) - log(From).
theory__distance(_, From, To, Distance) :- Distance is To - From.

% The contribution required of the variables. Beyond its limit an exponent is clipped, and has no effect.
theory__gap(product(Base, Parts), Point, Output, Target, Gap) :- !,
    theory__powers_at(Parts, Point, Powers),
    theory__exponent(Powers, 0, Exponent),
    theory__limited(Exponent, Limited),
    ( Target > Output -> Exponent =< Limited ; Exponent >= Limited ),
    theory__distance(product(Base, Parts), Output, Target, Distance),
    Gap is Distance + (Limited - Exponent).
theory__gap(_, _, Output, Target, Gap) :- Gap is Target - Output.
