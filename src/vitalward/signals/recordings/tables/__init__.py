"""The one table reader, for vendors' exports, waveform tables and any other table.

`plans` finds the header and what each column holds, by the `layouts` of vendors. `reader` then
takes the rows of a `table`, their `cells` as numbers and their times through a `clock`.
"""
