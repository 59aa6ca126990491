%% The predicates that query the model. Exports omit them, since only PrologEngine has a host.
%% engines/prolog/model_host.py serves their requests.
%%
% theory_model_predict(+Row, ?Output): the model's prediction. Row must have every column.
theory_model_predict(Row, Output) :-
%% if labels
    theory__label(Output),
%% end
    theory__query_model(predict, Row, [], Output).

% theory_model_change(+Row, ?Wanted, +Options, -Changes, -Cost): changes that the model has confirmed, the cheapest
% first and others on backtracking. An unbound Wanted becomes the model's second choice.
theory_model_change(Row, Wanted, Options, Changes, Cost) :-
    theory_model_change(Row, Wanted, Options, Changes, Cost, _).

% theory_model_change(+Row, ?Wanted, +Options, -Changes, -Cost, -Facts): also gives properties of the changed row.
theory_model_change(Row, Wanted, Options, Changes, Cost, Facts) :-
    ( var(Wanted) -> Query = change ; Query = change(Wanted) ),
    theory__query_model(Query, Row, Options, change(Wanted, Changes, Cost, Facts)).

% theory_model_rule(+Row, +Options, ?Output, -Tests, ?Status, -Facts): a local rule that covers the row and preserves
% the model's prediction. Status is confirmed or unconfirmed, and refers to the precision.
theory_model_rule(Row, Options, Output, Tests, Status, Facts) :-
%% if labels
    theory__label(Output),
%% end
    theory__query_model(rule, Row, Options, rule(Output, Tests, Status, Facts)).

% theory_model_reasons(+Row, +Options, -Reasons): the features that contribute most against another outcome,
% the strongest first, each as reason(Feature = Value, Direction, Towards, Effect).
theory_model_reasons(Row, Options, Reasons) :-
    theory__query_model(reasons, Row, Options, Reasons).

%% The host replies with a list of solutions, or with the detail of an error.
theory__query_model(Query, Given, Options, Solution) :-
    theory__partial_row(Given, Row),
    theory__model_values(Row),
    theory__given([Query, Options]),
    theory__model_options(Options, Checked),
    psyke_ext_host(ask(Query, Row, Checked), Reply),
    (   Reply = solutions(Solutions) -> theory__member(Counted, Solutions), theory__as_given(Given, Counted, Solution)
    ;   Reply = error(Detail), theory__throw(Detail)
    ).

%% The model sees every column, so the columns that no rule uses are validated too.
theory__model_values([]).
theory__model_values([Name = Value|Row]) :- theory__checked_value(Name, Value, _), theory__model_values(Row).

%% Validates option values, and converts times to numbers. The host validates the rest.
theory__model_options([Option|Options], [Checked|Rest]) :- !,
    theory__model_option(Option, Checked),
    theory__model_options(Options, Rest).
theory__model_options(End, End).

theory__model_option(bounds(Name, Low, High), bounds(Name, From, To)) :- theory__column(Name, span(_, _), _), !,
    ( Low == open -> From = open ; theory__checked_value(Name, Low, From) ),
    ( High == open -> To = open ; theory__checked_value(Name, High, To) ).
theory__model_option(one_of(Name, Values), one_of(Name, Checked)) :- theory__column(Name, [_|_], _), !,
    theory__checked_values(Values, Name, Checked).
theory__model_option(Option, Option).
