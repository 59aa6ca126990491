%% Validation of one value, in every form of the program. Keep it short: the rules-only form has a line limit.
%% A type is an atom only if ISO names it, since tuProlog crashes on any other atom in a type_error or a domain_error.
%%
% Throws unless the value is missing, or of its type.
theory__check(_, Type, Value) :- ground(Value), ( Value == missing ; theory__is(Type, Value) ), !.
theory__check(Name, Type, Value) :-
    ( \+ ground(Value) -> Formal = instantiation_error ; atom(Type) -> Formal = type_error(Type, Value)
    ; Formal = domain_error(Type, Value) ),
    throw(error(Formal, context(_, Name))).

%% if numbers
%% An infinity and NaN fail the comparison.
theory__is(number, Value) :- number(Value), abs(Value) =< 1.7976931348623157e308.
%% end
%% if booleans
theory__is(boolean, Value) :- Value == true ; Value == false.
%% end
%% if times
%% A count past the year 9999 is something else, such as 20240301, or milliseconds.
theory__is(valid(Kind), Value) :-
    theory__count(Kind, Value, Count),
    ( Kind == date -> abs(Count) < 3.0e6 ; abs(Count) < 3.0e11 ).
%% end
%% if categories
% An unseen category must not resemble a known one, unless it is given as text(Category).
theory__is(one_of(Known), Value) :- theory__member(Value, Known) ; Value = text(Text), \+ theory__member(Text, Known).
theory__is(one_of(Known), Value) :-
    atom(Value), theory__outline(Value, Outline),
    \+ ( theory__member(Other, [missing|Known]), theory__outline(Other, Outline) ).
%% end
%% if number_categories
theory__is(one_of(Known), Value) :-
    number(Value), theory__member(Some, Known), number(Some), !,
    \+ ( theory__member(Other, Known), number(Other), Other =:= Value ).
%% end
%% if categories

%% Assignment bit 32 lowercases a Latin letter. facts.py has the same normalization.
% A value's characters in lowercase, without spaces, hyphens and underscores.
theory__outline(Value, Outline) :-
    ( atom(Value) -> atom_codes(Value, Codes) ; number(Value), number_codes(Value, Codes) ),
    findall(Lower, ( theory__member(C, Codes), C > 32, C =\= 45, C =\= 95, Lower is C \/ 32 ), Outline).
%% end
