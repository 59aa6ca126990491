"""Export a theory as an .xlsx workbook: a decision table, and formulas that predict pasted rows."""
