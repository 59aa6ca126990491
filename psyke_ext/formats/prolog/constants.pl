% No rule has an equation, so the nearest point of a box needs no further change.
theory__adjusted(_, _, _, Point, Point, none).
