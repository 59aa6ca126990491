"""The unified hypercube model of Sabbatini, Ciatto, Calegari and Omicini, and the methods built on it.

`base` has the steps that all methods share, `lattice` the space and the form of a cube, and `similarity` the measures.
GridEx and GridREx are in `grid`, with `strategies`. HEx nests such grids, and GInGER finds one by a genetic search.
DiViNE and COSMiK share `seeded_growth`. CReEPy, ExACT and CREAM share `nested_cubes`.
"""
