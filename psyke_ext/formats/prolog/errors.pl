% Throws the ISO error term for Detail, such as unknown_feature(Name).
theory__throw(Detail) :- theory__formal(Detail, Formal), !, throw(error(Formal, context(_, Detail))).

theory__formal(unknown_feature(Name), domain_error(known(feature), Name)).
theory__formal(unknown_outcome(Wanted), domain_error(known(outcome), Wanted)).
theory__formal(unknown_option(Option), domain_error(known(option), Option)).
theory__formal(no_value_for(Name), existence_error(given(feature), Name)).
theory__formal(two_values_for(Name), domain_error(given(once), Name)).
theory__formal(wrong_kind(categorical, _ = Value), type_error(atom, Value)).
theory__formal(wrong_kind(Kind, _ = Value), Formal) :-
    theory__kind_type(Kind, Type),
    ( atom(Type) -> Formal = type_error(Type, Value) ; Formal = domain_error(Type, Value) ).
theory__formal(not_a_list(Term), type_error(list, Term)).
theory__formal(not_a_list_of_pairs(Term), type_error(list, Term)).
theory__formal(too_many_search_steps, resource_error(search_steps)).
theory__formal(bad_question(Message), domain_error(valid(question), Message)).
theory__formal(model_error(_), resource_error(model)).
