% No column holds dates or times of day, so values and solutions need no conversion.
theory__counted(_, Value, Value).
theory__as_given(_, Answer, Answer).
