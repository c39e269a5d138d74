"""Other people's results, from CSV files: plain tables, and what Stable-Baselines3, TensorBoard and W&B write.

What could be read in two ways is refused. The steps are:

1. `text` splits a file into a header and columns of text, and `formats` tells from the header what wrote it.
2. `columns` finds its time and its scores, and `series` reads its curves, with `numbers`. What the file does not say
   comes from the `flags`.
3. `seeds` tells which curves are one run where no seed is given, and `runs` makes the report's runs of them.
"""
