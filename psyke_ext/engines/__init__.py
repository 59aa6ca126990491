"""Run an exported theory in SWI-Prolog, tuProlog, Pellet or a SPARQL engine."""
