"""The rule model: schema, conditions, rules, theories and their algebra."""
