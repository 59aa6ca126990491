"""White boxes: the learners of rules from labeled rows that PRELIM trains, and that also work with no black box."""
