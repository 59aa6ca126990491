% tuProlog loses bindings unless track_variables is on. Other engines have no such flag.
:- initialization(catch(set_prolog_flag(track_variables, on), _, true)).
