% Runs one job for swi.py. Results go to a file, one per line, so that the user's goals may print.
:- module(swi_driver, [run/0]).

:- dynamic error_message/1.
:- multifile user:message_hook/3.

% Errors, including load errors, are stored until halt_on_error prints them and halts.
user:message_hook(_, error, Lines) :- assertz(swi_driver:error_message(Lines)).

% The last line, "done", distinguishes a finished job from a goal that halted the engine.
run :-
    current_prolog_flag(argv, [Marker, Job, Program, Input, Output|Arguments]),
    set_stream(user_output, encoding(utf8)),
    set_stream(user_error, encoding(utf8)),
    ( Marker == none -> true ; connect_host(Marker) ),
    load_files(user:Program, [encoding(utf8)]),
    halt_on_error,
    open(Input, read, In, [encoding(utf8)]),
    open(Output, write, Out, [encoding(utf8)]),
    catch(job(Job, In, Out, Arguments), Error, report(Error, Out)),
    halt_on_error,
    format(Out, "done~n", []),
    close(Out).

% See host.py. Standard input is reserved for the replies, so a goal that reads it gets an empty stream.
connect_host(Marker) :-
    current_input(Replies),
    current_output(Requests),
    set_stream(Replies, encoding(utf8)),
    prompt(_, ''),
    open_string("", Empty),
    set_stream(Empty, alias(user_input)),
    set_input(Empty),
    assertz((user:psyke_ext_host(Request, Reply) :- swi_driver:call_host(Marker, Requests, Replies, Request, Reply))).

call_host(Marker, Requests, Replies, Request, Reply) :-
    with_mutex(psyke_ext_host,
               ( write(Requests, Marker), json(Requests, Request), nl(Requests), flush_output(Requests),
                 read_term(Replies, Term, [module(system)]) )),
    Reply = Term.

% An error is reported without the driver's own predicates as its context.
report(error(Formal, context(_, Detail)), Out) :- !,
    ( acyclic_term(Detail) -> write(Out, 'detail '), json(Out, Detail), nl(Out), flush_output(Out) ; true ),
    print_message(error, error(Formal, context(_, Detail))).
report(error(Formal, _), _) :- !, print_message(error, error(Formal, _)).
report(Exception, _) :- print_message(error, format("the goal threw ~q", [Exception])).

halt_on_error :-
    (   error_message(Lines)
    ->  print_message_lines(user_error, '', Lines), halt(1)
    ;   true
    ).

% The input is a list of goals that bind Rule and Prediction in their first and last arguments.
job(predict, In, Out, []) :-
    repeat,
    read(In, Goal),
    (   Goal == end_of_file
    ->  !
    ;   user:Goal
    ->  functor(Goal, _, Last), arg(1, Goal, Rule), arg(Last, Goal, Prediction),
        ( number(Prediction) -> format(Out, "~w ~w~n", [Rule, Prediction]) ; format(Out, "~w nan~n", [Rule]) ),
        fail
    ;   format(Out, "0 nan~n", []),
        fail
    ).
% The input is one goal. Each solution is written as a JSON list of Name = Value terms.
job(query, In, Out, [LimitText]) :-
    read_term(In, Goal, [variable_names(Bindings)]),
    read(In, Next),
    ( Next == end_of_file -> true ; throw(error(syntax_error('more than one goal; join them with commas'), _)) ),
    ( atom_number(LimitText, Limit) -> Limited = limit(Limit, user:Goal) ; Limited = user:Goal ),
    forall(Limited, (json(Out, Bindings), nl(Out))).

% Writes a term as JSON. Eighteen digits round-trip a float exactly.
json(Out, Term) :- var(Term), !, write(Out, null).
json(Out, Term) :- integer(Term), !, write(Out, Term).
json(Out, Term) :- float(Term), non_finite(Term, Text), !, write(Out, Text).
json(Out, Term) :- number(Term), !, Float is float(Term), format(Out, "~17e", [Float]).
json(Out, Term) :- is_list(Term), !, write(Out, '['), items(Term, Out), write(Out, ']').
json(Out, Term) :- atomic(Term), !,
    format(codes(Codes), "~w", [Term]),
    write(Out, '"'), maplist(character(Out), Codes), write(Out, '"').
json(Out, Term) :-
    compound_name_arguments(Term, Name, Arguments),
    ( Name == '[|]' -> Functor = '.' ; Functor = Name ),
    write(Out, '{"functor":'), json(Out, Functor), write(Out, ',"args":'), json(Out, Arguments), write(Out, '}').

non_finite(Float, 'NaN') :- Float =\= Float.
non_finite(Float, 'Infinity') :- Float =:= inf.
non_finite(Float, '-Infinity') :- Float =:= -inf.

items([], _).
items([Item|Rest], Out) :- json(Out, Item), ( Rest == [] -> true ; write(Out, ','), items(Rest, Out) ).

% JSON escapes control characters, the double quote (34) and the backslash (92).
character(Out, Code) :- ( Code < 32 ; Code == 34 ; Code == 92 ), !, format(Out, "\\u~|~`0t~16r~4+", [Code]).
character(Out, Code) :- put_code(Out, Code).
