"""Export a theory as one SQL query. `writer` builds it, and a `Dialect` holds what differs between databases."""
