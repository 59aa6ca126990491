"""The printed rules as an editable file format.

A file has the *rules*, as they are printed, followed by the *record*, which holds everything that printing omits.
`parser` splits the file and parses the tokens of `lexer` into an AST; `semantics` resolves that against the schema, or
infers a schema if there is no record; and `record` determines which recorded statistics are still valid.
"""
