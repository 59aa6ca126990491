%% Tau Prolog has no member/2 until a module is loaded.
% Each item of a list.
theory__member(Item, [First|Rest]) :- Item = First ; theory__member(Item, Rest).
